"use strict";
// Users' words reach the page only through textContent.
const byId = (id) => document.getElementById(id);
const run = JSON.parse(byId("data").textContent);
const peaks = Uint8Array.from(atob(run.peaks), (character) => character.charCodeAt(0));
const audio = byId("audio");
const LIMITS_MS = [500, 800, 1500];
const GUTTER = 48;
// Each stage has a hatching as well as a colour, so that it can be told without colour.
const LOOKS = {
  vad: ["#7fb2ee", ""],
  stt: ["#63cdd6", "M0 8L8 0"],
  turn: ["#f0cf5a", "M0 4H8"],
  llm: ["#d392e0", "M3 3h2v2h-2z"],
  tool: ["#c9a27e", "M0 4H8M4 0V8"],
  chunk: ["#f29f8b", "M4 0V8"],
  tts: ["#84cf86", "M0 0L8 8"],
  model: ["#b09cf0", "M0 6L4 2L8 6"],
  silence: ["#d3dfa3", "M0 4H4"],
  playout: ["#f2b266", "M0 0L8 8M0 8L8 0"],
  other: ["#b4bac4", "M2 2h1M6 6h1"],
};
let chosen = run.turns[run.first - 1];
let stopAtMs = Infinity;
let playheads = [];

const ms = (value) => Math.round(value).toLocaleString("en-US");
const scale = (from, to, left, right) => (value) => left + ((value - from) / (to - from)) * (right - left);
const most = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const timed = run.turns.filter((turn) => turn.timed).map((turn) => turn.latency_ms);

function add(parent, tag, attributes = {}, text = "") {
  const inDrawing = tag === "svg" || parent instanceof SVGElement;
  const node = inDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function cleared(id) {
  const svg = byId(id);
  svg.replaceChildren();
  return [svg, svg.getBoundingClientRect().width];
}

function label(svg, x, y, text, anchor = "start", kind = "") {
  add(svg, "text", { x, y, "text-anchor": anchor, class: kind }, text);
}

function stageBox(svg, stage, x, y, width, height, lengthMs) {
  const box = add(svg, "rect", { x, y, width, height, class: "stage", fill: `url(#look-${stage})` });
  if (lengthMs !== undefined) add(box, "title", {}, `${stage}: ${ms(lengthMs)} ms waiting for ${run.stages[stage]}`);
}

function title(turn) {
  return `Turn ${turn.turn}: ${turn.word}` + (turn.latency_ms === null ? "" : `, ${ms(turn.latency_ms)} ms`);
}

function target(svg, turn, x, width, height) {
  const box = { x, y: 0.5, width: Math.max(width, 1), height, rx: 3, class: "target", "data-turn": turn.turn };
  add(add(svg, "rect", { ...box, tabindex: 0, role: "button" }), "title", {}, title(turn));
}

function roundStep(range, count) {
  const power = 10 ** Math.floor(Math.log10(range / count));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= range / count);
}

function extent(turn) {
  const replyEnd = turn.last_audio_ms ?? turn.speech_end_ms + 2000;
  return [Math.max(turn.speech_start_ms - 300, 0), Math.min(replyEnd + 300, run.length_ms)];
}

function drawTimeline(svg, width, fromMs, toMs, top, lane) {
  const x = scale(fromMs, toMs, GUTTER, width);
  const peakAt = scale(GUTTER, width, fromMs / run.peak_ms, toMs / run.peak_ms);
  const band = 22;
  ["caller", "agent"].forEach((side, channel) => {
    const middle = top + lane / 2 + channel * (lane + band);
    let path = "";
    for (let pixel = GUTTER; pixel < width; pixel++) {
      let peak = 0;
      for (let at = Math.floor(peakAt(pixel)); at <= peakAt(pixel + 1); at++) {
        peak = Math.max(peak, peaks[2 * at + channel] ?? 0);
      }
      const half = Math.max((peak / 255) * (lane / 2), 0.3);
      path += `M${pixel} ${(middle - half).toFixed(1)}h1v${(2 * half).toFixed(1)}h-1z`;
    }
    add(svg, "path", { d: path, class: side });
    label(svg, 0, middle + 4, side);
  });
  label(svg, 0, top + lane + 15, "wait");
  for (const turn of run.turns) {
    for (const [stage, start, end] of turn.waits) {
      const left = x(Math.max(start, fromMs));
      const size = x(Math.min(end, toMs)) - left;
      if (size > 0.2) stageBox(svg, stage, left, top + lane, size, band, end - start);
      if (size > stage.length * 7.5) label(svg, left + size / 2, top + lane + 15, stage, "middle", "on-stage");
    }
    for (const onset of turn.onsets.filter((at) => at > fromMs && at < toMs)) {
      label(svg, x(onset), top + lane + 15, "▼", "middle", "strong");
    }
  }
  const step = roundStep(toMs - fromMs, width / 110);
  for (let at = Math.ceil(fromMs / step) * step; x(at) < width - 24; at += step) {
    label(svg, x(at), top + 2 * lane + band + 13, `${+(at / 1000).toFixed(2)} s`, "middle");
  }
  const line = add(svg, "line", { y1: top, y2: top + 2 * lane + band, class: "playhead", visibility: "hidden" });
  playheads = [...playheads.filter((one) => one.line.isConnected), { line, x, fromMs, toMs }];
  return x;
}

function drawOverview() {
  const [svg, width] = cleared("overview");
  const x = drawTimeline(svg, width, 0, run.length_ms, 16, 36);
  run.turns.forEach((turn, index) => {
    const left = x(turn.speech_start_ms);
    const size = x(run.turns[index + 1]?.speech_start_ms ?? run.length_ms) - left;
    if (size > String(turn.turn).length * 8 + 4) label(svg, left + 4, 13, turn.turn, "start", "strong");
    target(svg, turn, left, size - 1, 110);
  });
}

function drawChosen() {
  for (const node of document.querySelectorAll(".target")) {
    node.classList.toggle("chosen", +node.dataset.turn === chosen.turn);
  }
  byId("turn-title").textContent = title(chosen);
  byId("previous").disabled = chosen.turn === 1;
  byId("next").disabled = chosen.turn === run.turns.length;
  // The gap is the subject, so long speech on either side of it is cropped.
  const [from, to] = extent(chosen);
  const after = most([chosen.first_audio_ms ?? to, ...chosen.onsets.slice(0, 1)]) + 1200;
  drawTimeline(...cleared("close-up"), Math.max(from, chosen.speech_end_ms - 2000), Math.min(to, after), 2, 54);
  drawWaterfall();
  listWords();
}

function drawWaterfall() {
  const [svg, width] = cleared("waterfall");
  const stages = Object.keys(run.stages).filter((stage) => chosen.stages[stage] >= 0.5);
  const x = scale(chosen.speech_end_ms, chosen.first_audio_ms, 150, width - 8);
  svg.setAttribute("height", stages.length * 21 + 4);
  stages.forEach((stage, row) => {
    label(svg, 0, row * 21 + 15, stage + (run.simulated.includes(stage) ? " (sim)" : ""), "start", "strong");
    label(svg, 140, row * 21 + 15, `${ms(chosen.stages[stage])} ms`, "end", "strong");
    for (const [, start, end] of chosen.waits.filter((wait) => wait[0] === stage)) {
      stageBox(svg, stage, x(start), row * 21 + 3, Math.max(x(end) - x(start), 1.5), 16, end - start);
    }
  });
}

function listWords() {
  const list = byId("words");
  list.replaceChildren();
  const rows = [
    ["Caller", chosen.transcript],
    ["Reference", chosen.reference],
    ["Agent", chosen.reply],
    ["Heard", chosen.heard_text === chosen.reply ? null : chosen.heard_text],
    ["Error", chosen.error],
    ...chosen.remarks.map((remark) => ["Note", remark]),
    ["Ended by", chosen.decision],
    ["Prompt", chosen.input_tokens && `${ms(chosen.input_tokens)} tokens`],
    ["File", chosen.source],
    ["Request", chosen.request_id],
  ];
  for (const [name, value] of rows.filter((row) => row[1])) {
    add(list, "dt", {}, name);
    add(list, "dd", {}, value);
  }
  if (chosen.link) {
    list.lastChild.append(" ");
    add(list.lastChild, "a", { href: chosen.link, target: "_blank", rel: "noreferrer" }, "Open in Jaeger");
  }
}

function drawByTurn() {
  byId("by-turn").style.minWidth = `${GUTTER + run.turns.length * 6}px`;
  const [svg, width] = cleared("by-turn");
  const highest = most([550, ...run.turns.map((turn) => turn.latency_ms ?? 0)]) * 1.1;
  const y = scale(0, highest, 228, 4);
  const slot = Math.min((width - GUTTER) / run.turns.length, 180);
  for (let at = 0; at < highest; at += roundStep(highest, 6)) {
    add(svg, "line", { x1: GUTTER, x2: width, y1: y(at), y2: y(at), class: "rule" });
    label(svg, GUTTER - 6, y(at) + 4, ms(at), "end");
  }
  run.turns.forEach((turn, index) => {
    const middle = GUTTER + (index + 0.5) * slot;
    let total = 0;
    for (const stage of Object.keys(run.stages).filter((name) => turn.stages[name] >= 0.5)) {
      const height = y(0) - y(turn.stages[stage]);
      total += turn.stages[stage];
      stageBox(svg, stage, middle - slot * 0.35, y(total), slot * 0.7, height);
      if (height > 15 && slot > 56) label(svg, middle, y(total) + height / 2 + 4, stage, "middle", "on-stage");
    }
    if (!turn.timed) label(svg, middle, y(total) - 5, slot > 80 ? turn.word : "×", "middle", "strong");
    else if (slot > 36) label(svg, middle, y(total) - 5, ms(total), "middle", "strong");
    if (index % Math.ceil(36 / slot) === 0) label(svg, middle, 244, turn.turn, "middle");
    target(svg, turn, middle - slot / 2, slot, 249);
  });
}

function drawDistribution() {
  const [svg, width] = cleared("distribution");
  const longest = most([1650, ...timed]) * 1.05;
  const step = roundStep(longest, 45);
  const counts = new Map();
  for (const bin of timed.map((latency) => Math.floor(latency / step))) counts.set(bin, (counts.get(bin) ?? 0) + 1);
  const x = scale(0, longest, 8, width - 8);
  const y = scale(0, most([1, ...counts.values()]), 168, 48);
  for (const [bin, count] of counts) {
    const size = x(step) - x(0);
    add(svg, "rect", { x: x(bin * step), y: y(count), width: size - 1, height: y(0) - y(count), class: "count" });
    if (size > String(count).length * 7) label(svg, x(bin * step) + size / 2, y(count) - 3, count, "middle", "strong");
  }
  add(svg, "line", { x1: 0, x2: width, y1: y(0), y2: y(0), class: "rule" });
  for (let at = 0; x(at) < width - 20; at += roundStep(longest, 6)) label(svg, x(at), 184, ms(at), "middle");
  LIMITS_MS.forEach((limit, index) => {
    const top = 16 + (index % 2) * 14;
    add(svg, "line", { x1: x(limit), x2: x(limit), y1: top, y2: y(0), class: "limit" });
    label(svg, x(limit), top - 4, ms(limit), "middle", "strong");
  });
  const within = (limit) => `${timed.filter((latency) => latency <= limit).length} within ${ms(limit)} ms`;
  byId("shares").textContent = `Of ${run.judged} turns: ${LIMITS_MS.map(within).join(", ")}.`;
}

function play() {
  const [from, to] = extent(chosen);
  audio.currentTime = from / 1000;
  stopAtMs = to;
  // It is refused if another click came first, or if call.wav is missing, which the page already says.
  audio.play().catch(() => {});
}

function follow() {
  const now = audio.currentTime * 1000;
  if (now >= stopAtMs) audio.pause();
  for (const { line, x, fromMs, toMs } of playheads) {
    line.setAttribute("visibility", !audio.paused && now >= fromMs && now <= toMs ? "visible" : "hidden");
    line.setAttribute("transform", `translate(${x(now)})`);
  }
  byId("play").textContent = audio.paused ? "Play" : "Stop";
  if (!audio.paused) requestAnimationFrame(follow);
}

function choose(number) {
  chosen = run.turns[number - 1];
  drawChosen();
  byId("turn-title").scrollIntoView({ block: "nearest" });
  play();
}

function draw() {
  drawOverview();
  drawByTurn();
  drawDistribution();
  if (chosen) drawChosen();
}

for (const [stage, [colour, hatching]] of Object.entries(LOOKS)) {
  const tile = { width: 8, height: 8 };
  const pattern = add(byId("patterns"), "pattern", { id: `look-${stage}`, patternUnits: "userSpaceOnUse", ...tile });
  add(pattern, "rect", { fill: colour, ...tile });
  add(pattern, "path", { d: hatching, stroke: "#0007", fill: "none" });
}
for (const stage of Object.keys(run.stages)) {
  const entry = add(byId("legend"), "span", { title: `Waiting for ${run.stages[stage]}` });
  stageBox(add(entry, "svg"), stage, 0, 0, 22, 14);
  entry.append(stage);
}
document.addEventListener("click", (event) => {
  const node = event.target.closest("[data-turn]");
  if (node) choose(+node.dataset.turn);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches(".target")) choose(+event.target.dataset.turn);
});
byId("previous").onclick = () => choose(chosen.turn - 1);
byId("next").onclick = () => choose(chosen.turn + 1);
byId("play").onclick = () => (audio.paused ? play() : audio.pause());
for (const id of ["previous", "next", "play"]) byId(id).disabled = !chosen;
audio.onplay = follow;
window.onresize = draw;
draw();
