// Choosing a turn, its address, and playing it.
const audio = byId("audio");
const MARGIN_MS = 300;
let chosen = run.turns[run.first - 1];
// Which of the sounds over its reply is shown, from 1, or 0 for the wait.
let chosenOverlap = 0;
let stopAtMs = Infinity;
let stopTimer;
let seekable;

const isProblem = (turn) => Boolean(flag(turn));
const address = () => `${location.href.split("#")[0]}#turn-${chosen.turn}` + (chosenOverlap ? `-overlap-${chosenOverlap}` : "");
const say = (text) => (byId("notice").textContent = text);

// From just before the caller's first sound to the reply's last. With no reply, it ends before the next turn.
function extent(turn) {
  const nextMs = run.turns[turn.turn]?.speech_start_ms ?? run.length_ms;
  const end = turn.last_audio_ms ?? Math.min((turn.first_audio_ms ?? turn.speech_end_ms) + 2000, nextMs);
  return [Math.max(turn.speech_start_ms - MARGIN_MS, 0), Math.min(end, run.length_ms)];
}

// Enough of the reply before the caller's sound, and of what followed it, to hear what the agent did.
function overlapExtent() {
  const { onset_ms, end_ms } = chosen.overlaps[chosenOverlap - 1];
  const end = Math.max(Math.min(end_ms, onset_ms + 3000), Math.min(chosen.last_audio_ms ?? 0, end_ms + 1500));
  return [Math.max(onset_ms - 1000, 0), Math.min(end + MARGIN_MS, run.length_ms)];
}

function showGap(marginMs) {
  const end = chosen.answer_ms === null ? extent(chosen)[1] : chosen.speech_end_ms + chosen.answer_ms;
  const margin = marginMs ?? Math.max((end - chosen.speech_end_ms) / 10, 30);
  closeUp.show(chosen.speech_end_ms - margin, end + margin);
}

function markChosen() {
  for (const node of document.querySelectorAll(".target")) {
    node.classList.toggle("chosen", +node.dataset.turn === chosen.turn);
  }
}

function choose(turn, overlap = 0) {
  if (!turn) return;
  audio.pause();
  chosen = turn;
  chosenOverlap = overlap <= turn.overlaps.length ? overlap : 0;
  markChosen();
  say("");
  byId("turn-title").textContent = title(turn);
  byId("overview").setAttribute("aria-valuenow", turn.turn);
  byId("overview").setAttribute("aria-valuetext", title(turn));
  // A button that is disabled would lose the keyboard's focus.
  byId("previous").ariaDisabled = turn.turn === 1;
  byId("next").ariaDisabled = turn.turn === run.turns.length;
  drawBadges(byId("badges"), turn);
  drawWaterfall(byId("waterfall"), turn);
  listPairs(byId("words"), [
    ...wordsOf(turn),
    ["Ended by", turn.decision],
    ["Prompt", turn.input_tokens && `${ms(turn.input_tokens)} tokens`],
    ["File", turn.source],
    ["Request ID", turn.request_id],
  ]);
  if (turn.link) {
    byId("words").lastChild.append(" ");
    add(byId("words").lastChild, "a", { href: turn.link, target: "_blank", rel: "noreferrer" }, "Open in Jaeger");
  }
  if (chosenOverlap) closeUp.show(...overlapExtent());
  else showGap(byId("close-up").clientWidth < 600 ? 400 : 1200);
}

function go(turn, overlap) {
  if (!turn) return;
  choose(turn, overlap);
  history.replaceState(null, "", address());
}

// By its number, or by a request ID or the start of one.
function findTurn(text) {
  const wanted = text.trim().toLowerCase();
  const number = /^(?:turn[- ]?)?(\d{1,5})$/.exec(wanted);
  if (number) return run.turns[number[1] - 1];
  const id = /[0-9a-f]{32}/.exec(wanted)?.[0] ?? wanted.replaceAll("-", "");
  const own = (turn) => turn.request_id.startsWith(id);
  const merged = (turn) => turn.merged_request_ids.some((one) => one.startsWith(id));
  return id.length < 6 ? undefined : (run.turns.find(own) ?? run.turns.find(merged));
}

function followAddress() {
  const wanted = location.hash.slice(1);
  if (!wanted || byId(wanted)) return;
  const [name, overlap] = wanted.split("-overlap-");
  const turn = findTurn(name);
  choose(turn, Math.max(parseInt(overlap) || 0, 0));
  if (!turn) say("This page has no turn with that address.");
  byId("call").scrollIntoView();
}

function nextProblem() {
  const problems = run.turns.filter(isProblem);
  go(problems.find((turn) => turn.turn > chosen.turn) ?? problems[0]);
}

async function copy(text, what) {
  try {
    await navigator.clipboard.writeText(text);
    say(`Copied the ${what}.`);
  } catch {
    byId("wanted").value = text;
    byId("wanted").select();
    say(`The browser would not copy the ${what}, so it is selected in the box.`);
  }
}

// A browser cannot seek in a file from a server that sends only whole ones, as Python's http.server does.
async function makeSeekable() {
  if (!audio.src.startsWith("http")) return;
  const response = await fetch(audio.src, { headers: { Range: "bytes=0-" } });
  if (response.status !== 200) return response.body?.cancel();
  say("Loading the whole recording.");
  audio.src = URL.createObjectURL(await response.blob());
  await new Promise((done) => audio.addEventListener("loadedmetadata", done, { once: true }));
  say("");
}

async function togglePlay() {
  if (!audio.paused) return audio.pause();
  try {
    await (seekable ??= makeSeekable());
    const [from, to] = chosenOverlap ? overlapExtent() : extent(chosen);
    audio.currentTime = from / 1000;
    stopAtMs = to;
    await audio.play();
  } catch (error) {
    seekable = undefined;
    if (error.name !== "AbortError") say("The audio cannot be played. Keep the recording where it was.");
  }
}

// A timer, since a page in the background draws no frames.
function stopOnTime() {
  clearTimeout(stopTimer);
  const leftMs = stopAtMs - audio.currentTime * 1000;
  if (leftMs <= 10) audio.pause();
  else if (!audio.paused) stopTimer = setTimeout(stopOnTime, leftMs);
}

function followSound() {
  const now = audio.currentTime * 1000;
  for (const { line, x, view } of playheads.values()) {
    line.setAttribute("visibility", !audio.paused && now >= view[0] && now <= view[1] ? "visible" : "hidden");
    line.setAttribute("transform", `translate(${x(now)})`);
  }
  byId("play").textContent = audio.paused ? "Play" : "Stop";
  if (!audio.paused) requestAnimationFrame(followSound);
}

function draw() {
  drawOverview();
  drawByTurn();
  drawDistribution();
  closeUp.draw();
  markChosen();
}

const step = (count) => go(run.turns[Math.min(Math.max(chosen.turn - 1 + count, 0), run.turns.length - 1)]);
const ACTIONS = {
  previous: () => step(-1),
  next: () => step(1),
  "next-problem": nextProblem,
  play: togglePlay,
  "zoom-in": () => closeUp.zoom(0.5),
  "zoom-out": () => closeUp.zoom(2),
  earlier: () => closeUp.pan(-0.25),
  later: () => closeUp.pan(0.25),
  "show-gap": () => showGap(),
  "show-turn": () => closeUp.show(extent(chosen)[0], extent(chosen)[1] + MARGIN_MS),
  "copy-link": () => copy(address(), "link"),
  "copy-id": () => copy(chosen.request_id, "request ID"),
};
const ANYWHERE = {
  ArrowLeft: ACTIONS.previous, ArrowRight: ACTIONS.next, p: nextProblem,
  "+": ACTIONS["zoom-in"], "=": ACTIONS["zoom-in"], "-": ACTIONS["zoom-out"],
};
const KEYS = {
  overview: {
    ...ANYWHERE, " ": togglePlay, Enter: togglePlay, PageUp: () => step(-10), PageDown: () => step(10),
    Home: () => step(-Infinity), End: () => step(Infinity),
  },
  "close-up": { ...ANYWHERE, " ": togglePlay, ArrowLeft: ACTIONS.earlier, ArrowRight: ACTIONS.later },
};

for (const [id, action] of Object.entries(ACTIONS)) byId(id).onclick = action;
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, .scroll")) return;
  const action = (KEYS[event.target.id] ?? ANYWHERE)[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});
document.addEventListener("click", (event) => {
  const node = event.target.closest("[data-turn]");
  if (node) {
    go(run.turns[node.dataset.turn - 1], +(node.dataset.overlap ?? 0));
    byId("turn-title").scrollIntoView({ block: "nearest" });
  } else if (event.target.closest("a")?.href === location.href) followAddress();
});
byId("find").onsubmit = (event) => {
  event.preventDefault();
  const turn = findTurn(byId("wanted").value);
  go(turn);
  if (!turn) say("No turn of this call has that number or request ID.");
};
byId("next-problem").hidden = !run.turns.some(isProblem);
byId("work-key").hidden = !SERVICES.length;
closeUp.listen(byId("close-up"));
audio.onerror = () => (byId("no-sound").hidden = false);
if (audio.error) audio.onerror();
audio.onplay = followSound;
audio.onplaying = stopOnTime;
window.onresize = draw;
window.onhashchange = followAddress;
draw();
choose(chosen);
followAddress();
