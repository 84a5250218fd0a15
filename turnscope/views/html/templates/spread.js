// The waits side by side: turn by turn, and as a distribution.
function drawByTurn() {
  const [svg, width] = cleared("by-turn");
  const highest = most([550, ...run.turns.map((turn) => turn.answer_ms ?? 0)]) * 1.1;
  const y = scale(0, highest, 228, 4);
  const gutter = Math.max(GUTTER, 8 * ms(highest).length + 6);
  const slowest = most(run.turns.map((turn) => (turn.timed ? turn.answer_ms : 0)));
  const named = run.turns.find((turn) => turn.timed && turn.answer_ms === slowest);
  const slot = Math.min((width - gutter) / run.turns.length, 180);
  for (let at = 0; at < highest; at += roundStep(highest, 6)) {
    add(svg, "line", { x1: gutter, x2: width, y1: y(at), y2: y(at), class: "rule" });
    label(svg, gutter - 6, y(at) + 4, ms(at), "end");
  }
  run.turns.forEach((turn, index) => {
    const middle = gutter + (index + 0.5) * slot;
    let total = 0;
    for (const [stage, , , length] of turn.rows) {
      const height = y(0) - y(length);
      total += length;
      stageBox(svg, stage, middle - slot * 0.35, y(total), slot * 0.7, height);
      const fits = run.staged && height > 15 && slot > 56;
      if (fits) label(svg, middle, y(total) + height / 2 + 4, stage, "middle", "on-stage");
    }
    const words = turn.timed ? (slot > 40 || turn === named ? ms(turn.answer_ms) : "") : slot > 90 ? turn.word : "";
    const top = `${words} ${flag(turn)}`.trim();
    if (top) label(svg, Math.min(middle, width - 4 * top.length), y(total) - 5, top, "middle", turn.lost ? "bad" : "strong");
    if (index % Math.ceil(36 / slot) === 0) label(svg, middle, 244, turn.turn, "middle");
    target(svg, turn, middle - slot / 2, slot, 249);
  });
}

function drawDistribution() {
  const [svg, width] = cleared("distribution");
  const waits = run.turns.filter((turn) => turn.timed).map((turn) => turn.answer_ms);
  const longest = most([1650, ...waits]) * 1.05;
  const step = roundStep(longest, 45);
  const counts = new Map();
  for (const bin of waits.map((wait) => Math.floor(wait / step))) counts.set(bin, (counts.get(bin) ?? 0) + 1);
  const x = scale(0, longest, 8, width - 8);
  const y = scale(0, most([1, ...counts.values()]), 168, 62);
  for (const [bin, count] of counts) {
    const size = x(step) - x(0);
    add(svg, "rect", { x: x(bin * step), y: y(count), width: size - 1, height: y(0) - y(count), class: "count" });
    if (size > String(count).length * 7) label(svg, x(bin * step) + size / 2, y(count) - 3, count, "middle", "strong");
  }
  add(svg, "line", { x1: 0, x2: width, y1: y(0), y2: y(0), class: "rule" });
  for (let at = 0; x(at) < width - 20; at += roundStep(longest, 6)) label(svg, x(at), 184, ms(at), "middle");
  run.limits.forEach((limit, index) => {
    const top = 16 + index * 14;
    add(svg, "line", { x1: x(limit), x2: x(limit), y1: top, y2: y(0), class: "limit" });
    label(svg, x(limit), top - 4, ms(limit), "middle", "strong halo");
  });
}
