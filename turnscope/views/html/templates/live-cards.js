// The live page's cards: one for each turn of the latest call, and one for each call that has ended.
const FIGURES = [...document.querySelectorAll("[data-figure]")];
const addLink = (parent, href, text, more = {}) => add(parent, "a", { href, target: "_blank", rel: "noreferrer", ...more }, text);

function drawTurn({ turn }) {
  const card = add(byId("turns"), "section", turn.lost ? { class: "trouble" } : {});
  byId("turns").prepend(card);
  const heading = add(card, "div", { class: "bar" });
  add(heading, "h3", {}, title(turn));
  drawBadges(add(heading, "span"), turn);
  if (turn.link) addLink(heading, turn.link, "Open in Jaeger");
  const columns = add(card, "div", { class: "columns" });
  drawWaterfall(add(columns, "div", { class: "waterfall" }), turn);
  listPairs(add(columns, "dl", { class: "pairs" }), [...wordsOf(turn), ["Request ID", turn.request_id]]);
}

// Every card has the same rows, and what differs in length comes last, so that the figures line up.
function drawCalls(results, served) {
  const stages = new Set(results.flatMap((result) => Object.keys(result.stages)));
  const withUnit = (value, unit) => (value === "-" ? value : `${value} ${unit}`.trim());
  byId("calls").replaceChildren();
  for (const result of results) {
    const card = add(byId("calls"), "article", { class: result.grade });
    add(card, "h3", {}, result.title);
    const links = add(card, "div", { class: "bar" });
    if (result.report && served) addLink(links, result.report, "Report", { "aria-label": `Report of call ${result.number}` });
    if (result.traces) addLink(links, result.traces, "Traces", { "aria-label": `Traces of call ${result.number}` });
    const figures = FIGURES.map(({ dataset }) => [dataset.name, withUnit(result.figures[dataset.figure], dataset.unit)]);
    listPairs(add(card, "dl", { class: "pairs" }), figures);
    const list = add(card, "dl", { class: "pairs stages" });
    for (const stage of stages) {
      const name = add(list, "dt");
      add(name, "i", { class: `look-${stage}` });
      name.append(stage);
      add(list, "dd", {}, withUnit(result.stages[stage] ?? "-", "ms"));
    }
    for (const change of result.changes) add(card, "p", { class: "strong" }, change);
    for (const note of [result.error, ...result.notes].filter(Boolean)) add(card, "p", { class: "caveat" }, note);
    add(card, "p", {}, result.verdict);
    const traceable = !result.traces && result.figures.turns;
    add(card, "p", { class: "quiet" }, traceable ? `For its traces, run turnscope jaeger ${result.folder}` : result.folder);
  }
  byId("unlike").hidden = !results.some((result) => result.replay_of);
}
