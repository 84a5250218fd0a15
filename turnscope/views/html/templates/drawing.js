"use strict";
// What the report and the live page both draw. Users' words reach a page only through textContent.
const byId = (id) => document.getElementById(id);
const ms = (value) => Math.round(value).toLocaleString("en-US");

function add(parent, tag, attributes = {}, text = "") {
  const inDrawing = tag === "svg" || parent instanceof SVGElement;
  const node = inDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function title(turn) {
  return `Turn ${turn.turn}: ${turn.word}` + (turn.answer_ms === null ? "" : `, ${ms(turn.answer_ms)} ms`);
}

function drawBadges(parent, turn) {
  parent.replaceChildren();
  for (const badge of turn.badges) add(parent, "span", { class: "badge" }, badge);
}

function drawWaterfall(parent, turn) {
  parent.replaceChildren();
  parent.hidden = turn.rows.every(([stage]) => stage === "other");
  for (const [stage, start, end, length] of parent.hidden ? [] : turn.rows) {
    const name = add(parent, "span");
    add(name, "button", { type: "button", class: "term", popovertarget: `term-${stage}` }, stage);
    if (turn.simulated.includes(stage)) add(name, "small", {}, " simulated");
    add(parent, "span", { class: "n" }, `${ms(length)} ms`);
    const place = `margin-left:${(100 * start) / turn.answer_ms}%;width:${(100 * (end - start)) / turn.answer_ms}%`;
    add(add(parent, "span"), "i", { class: `look-${stage}`, style: place });
  }
}

function listPairs(list, rows) {
  list.replaceChildren();
  for (const [name, value] of rows.filter((row) => row[1])) {
    add(list, "dt", {}, name);
    add(list, "dd", {}, value);
  }
}

function wordsOf(turn) {
  return [
    ["Caller", turn.transcript],
    ["Script", turn.reference],
    ["Agent", turn.reply],
    [turn.heard_text_estimated ? "Heard, about" : "Heard", turn.heard_text === turn.reply ? null : turn.heard_text],
    ["Error", turn.error],
    ...turn.remarks.map((remark) => ["Note", remark]),
  ];
}
