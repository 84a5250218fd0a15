// Both sides of the call along time: the whole of it, and a close-up with the agent's work under it.
const run = JSON.parse(byId("data").textContent);
const peaks = Uint8Array.from(atob(run.peaks), (character) => character.charCodeAt(0));
const GUTTER = 44;
const BAND = 22;
const WORK_ROW = 18;
const workOf = (turn) => [...turn.work, ...turn.app_waits.map(([name, from, to]) => ["app", from, to, "used", name])];
const SERVICES = ["stt", "app", "llm", "model", "tool", "tts"].filter((service) =>
  run.turns.some((turn) => workOf(turn).some(([name]) => name === service)),
);
// Each stage has a hatching as well as a colour, so that it can be told without colour.
const HATCHINGS = {
  vad: "", stt: "M0 8L8 0", turn: "M0 4H8", llm: "M3 3h2v2h-2z", tool: "M0 4H8M4 0V8", chunk: "M4 0V8",
  tts: "M0 0L8 8", model: "M0 6L4 2L8 6", silence: "M0 4H4", playout: "M0 0L8 8M0 8L8 0", other: "M2 2h1M6 6h1",
  app: "M1 1h6v6h-6z",
};
const playheads = new Map();

const scale = (from, to, left, right) => (value) => left + ((value - from) / (to - from)) * (right - left);
const most = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const SIGNS = { lost: "✕", doubted: "?", early_replies: "!", mistook: "≠" };
const flag = (turn) => Object.entries(SIGNS).map(([field, sign]) => (turn[field] ? sign : "")).join("");

function cleared(id) {
  const svg = byId(id);
  svg.replaceChildren();
  return [svg, svg.getBoundingClientRect().width];
}

function label(svg, x, y, text, anchor = "start", kind = "") {
  add(svg, "text", { x, y, "text-anchor": anchor, class: kind }, text);
}

function stageBox(svg, stage, x, y, width, height) {
  const look = run.staged ? { class: "stage", fill: `url(#look-${stage})` } : { class: "stage wait" };
  return add(svg, "rect", { x, y, width, height, ...look });
}

function target(svg, turn, x, width, height) {
  const box = { x, y: 0.5, width: Math.max(width, 1), height, rx: 3, "data-turn": turn.turn };
  add(add(svg, "rect", { ...box, class: turn.lost ? "target lost" : "target" }), "title", {}, title(turn));
}

function roundStep(range, count) {
  const power = 10 ** Math.floor(Math.log10(range / count));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= range / count);
}

function drawSound(svg, width, fromMs, toMs, channel, middle, lane) {
  const timeAt = scale(GUTTER, width, fromMs, toMs);
  const spoken = run.turns.map((turn) =>
    channel ? [turn.first_audio_ms, turn.last_audio_ms] : [turn.speech_start_ms, turn.speech_end_ms],
  );
  let path = "";
  for (let pixel = GUTTER; pixel < width; pixel++) {
    const [start, end] = [timeAt(pixel), timeAt(pixel + 1)];
    let peak = !peaks.length && spoken.some(([from, to]) => from < end && to > start) ? 100 : 0;
    for (let at = Math.floor(start / run.peak_ms); at <= end / run.peak_ms; at++) {
      peak = Math.max(peak, peaks[2 * at + channel] ?? 0);
    }
    const half = Math.max((peak / 255) * (lane / 2), 0.3);
    path += `M${pixel} ${(middle - half).toFixed(1)}h1v${(2 * half).toFixed(1)}h-1z`;
  }
  const side = channel ? "agent" : "caller";
  add(svg, "path", { d: path, class: side });
  label(svg, 0, middle + 4, side);
}

// Draws a stretch of time as a box, with the longest of `names` that fits.
function drawStretch(svg, x, view, start, end, y, draw, names) {
  const left = x(Math.max(start, view[0]));
  const size = x(Math.min(end, view[1])) - left;
  if (size <= 0.2) return;
  add(draw(left, size), "title", {}, names[0]);
  const name = names.find((one) => size > one.length * 7.2 + 4);
  if (name) label(svg, left + size / 2, y, name, "middle", "on-stage");
}

function drawWaits(svg, x, view, turn, y) {
  for (const [stage, from, to, length] of turn.rows) {
    const names = run.staged ? [`${stage} ${ms(length)} ms`, stage] : [`${ms(length)} ms`];
    const box = (left, size) => stageBox(svg, stage, left, y, size, BAND);
    drawStretch(svg, x, view, turn.speech_end_ms + from, turn.speech_end_ms + to, y + 15, box, names);
  }
  const marks = turn.overlaps.map((one) => [one.onset_ms, one.barge_in ? "▼" : "○", one.mistaken ? "bad" : "strong"]);
  if (turn.lost) marks.push([turn.speech_end_ms, "✕", "bad"]);
  for (const [at, sign, kind] of marks.filter(([at]) => at > view[0] && at < view[1])) {
    label(svg, x(at), y + 15, sign, "middle", `${kind} halo`);
  }
}

function drawWork(svg, x, view, turn, top) {
  for (const [service, start, end, fate, name] of workOf(turn)) {
    const y = top + SERVICES.indexOf(service) * WORK_ROW;
    const box = (left, width) => add(svg, "rect", { x: left, y: y + 1, width, height: WORK_ROW - 3, class: fate });
    const word = name ?? { used: "", dropped: "thrown away", failed: "failed" }[fate];
    drawStretch(svg, x, view, start, end, y + 13, box, [`${word} ${ms(end - start)} ms`.trim(), word, ...(name ? [`${ms(end - start)} ms`] : [])]);
  }
}

function drawTimeline(svg, width, view, top, lane, services) {
  const x = scale(...view, GUTTER, width);
  const workTop = top + 2 * lane + BAND;
  const bottom = workTop + services.length * WORK_ROW;
  drawSound(svg, width, ...view, 0, top + lane / 2, lane);
  drawSound(svg, width, ...view, 1, top + 1.5 * lane + BAND, lane);
  label(svg, 0, top + lane + 15, "wait");
  services.forEach((service, row) => label(svg, 0, workTop + row * WORK_ROW + 13, service));
  for (const turn of run.turns) {
    drawWaits(svg, x, view, turn, top + lane);
    if (services.length) drawWork(svg, x, view, turn, workTop);
  }
  const step = roundStep(view[1] - view[0], width / 90);
  for (let at = Math.ceil(view[0] / step) * step; x(at) < width - 24; at += step) {
    label(svg, x(at), bottom + 13, `${+(at / 1000).toFixed(3)} s`, "middle");
  }
  const line = add(svg, "line", { y1: top, y2: bottom, class: "playhead", visibility: "hidden" });
  playheads.set(svg, { line, x, view });
  svg.setAttribute("height", bottom + 18);
  return x;
}

function drawOverview() {
  const [svg, width] = cleared("overview");
  const x = drawTimeline(svg, width, [0, run.length_ms], 16, 36, []);
  run.turns.forEach((turn, index) => {
    const left = x(turn.speech_start_ms);
    const size = x(run.turns[index + 1]?.speech_start_ms ?? run.length_ms) - left;
    const whole = `${turn.turn} ${flag(turn)}`.trim();
    const name = size > whole.length * 8 + 4 ? whole : flag(turn);
    if (name) label(svg, left + Math.min(size / 8, 4), 13, name, "start", turn.lost ? "bad" : "strong");
    target(svg, turn, left, size - 1, 110);
  });
  // These come last, since a barge-in lies where the next turn begins.
  for (const turn of run.turns) {
    turn.overlaps.forEach((one, index) => {
      const spot = { cx: x(one.onset_ms), cy: 63, r: 10, class: "spot", "data-turn": turn.turn, "data-overlap": index + 1 };
      add(add(svg, "circle", spot), "title", {}, `Over the reply of turn ${turn.turn}`);
    });
  }
}

const closeUp = {
  view: [0, run.length_ms],
  LEAST_MS: 100,

  show(from, to) {
    const span = Math.min(Math.max(to - from, this.LEAST_MS), run.length_ms);
    const start = Math.min(Math.max((from + to - span) / 2, 0), run.length_ms - span);
    this.view = [start, start + span];
    this.draw();
  },

  // `around` is the share of the width that stays in place.
  zoom(factor, around = 0.5) {
    const [from, to] = this.view;
    const change = Math.max((to - from) * factor, this.LEAST_MS) - (to - from);
    this.show(from - change * around, to + change * (1 - around));
  },

  pan(share) {
    const [from, to] = this.view;
    this.show(from + (to - from) * share, to + (to - from) * share);
  },

  draw() {
    const [svg, width] = cleared("close-up");
    drawTimeline(svg, width, this.view, 2, 54, SERVICES);
    [svg.dataset.from, svg.dataset.to] = this.view.map(Math.round);
  },

  listen(svg) {
    const pointers = new Map();
    const shareAt = (clientX) => {
      const box = svg.getBoundingClientRect();
      return (clientX - box.left - GUTTER) / (box.width - GUTTER);
    };
    svg.onpointerdown = (event) => {
      svg.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, shareAt(event.clientX));
    };
    svg.onpointerup = svg.onpointercancel = (event) => pointers.delete(event.pointerId);
    svg.onpointermove = (event) => {
      if (!pointers.has(event.pointerId)) return;
      const [before, now] = [pointers.get(event.pointerId), shareAt(event.clientX)];
      const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
      pointers.set(event.pointerId, now);
      if (other === undefined) this.pan(before - now);
      else if (now !== other) this.zoom(Math.abs((before - other) / (now - other)), other);
    };
    // A plain wheel scrolls the page, until the reader has turned to the close-up.
    svg.addEventListener("wheel", (event) => {
      const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
      if (!(sideways || event.ctrlKey || event.metaKey || document.activeElement === svg)) return;
      event.preventDefault();
      if (sideways) this.pan(event.deltaX / 600);
      else this.zoom(2 ** (event.deltaY / 200), shareAt(event.clientX));
    }, { passive: false });
  },
};

for (const [stage, hatching] of Object.entries(HATCHINGS)) {
  const tile = { width: 8, height: 8 };
  const pattern = add(byId("patterns"), "pattern", { id: `look-${stage}`, patternUnits: "userSpaceOnUse", ...tile });
  add(pattern, "rect", { class: `look-${stage}`, ...tile });
  add(pattern, "path", { d: hatching, stroke: "#0005", fill: "none" });
}
for (const key of document.querySelectorAll("#legend i")) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  svg.setAttribute("aria-hidden", "true");
  stageBox(svg, key.className.replace("look-", ""), 0, 0, 22, 14);
  key.replaceWith(svg);
}
