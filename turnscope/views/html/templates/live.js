// The live page: it shows Turnscope's board, and starts and ends calls. board.py has the other end.
const FLOORS = { you: "You speak", thinking: "The agent thinks", agent: "The agent speaks", listening: "Listening" };
const PHASES = { loading: "Loading models", starting: "Starting", ended: "Turnscope has ended", lost: "Not connected" };
const AGAIN = "Run turnscope live --web, and connect again.";
const HEADLINE = byId("verdict").textContent;
const QUIET = { level_dbfs: -60, floor: "listening", caller: "", agent: "", notes: [] };
// The board's socket, and what it has told: the phase, the moment, the latest call's folder, and the results.
let board, phase, moment, folder, results;
// This tab's own call. Its state is "waiting" for the models, "starting", "talking" or "saving".
let call = null;

// An alert is read aloud again whenever its text is set.
const setText = (id, text) => byId(id).textContent !== text && (byId(id).textContent = text);
const inCall = () => phase === "talking" || phase === "replaying";
const connected = () => phase !== "ended" && phase !== "lost";

function say(text, failed = false) {
  byId("message").textContent = text;
  byId("message").classList.toggle("failed", failed);
}

function floorText() {
  if (call?.state === "saving") return "Saving";
  if (inCall()) return FLOORS[moment.floor];
  return PHASES[phase] ?? (call ? "Starting" : results.length ? "Ended" : "Not started");
}

function notes() {
  if (phase === "ended") return [results.length ? `Each report is report.html in its call's folder. ${AGAIN}` : AGAIN];
  if (phase === "replaying") return ["Your recorded voice is being played to the agent. It makes no sound here, but its report will."];
  if (phase === "talking") return call ? moment.notes : ["Another tab has this call. Use that one."];
  return call?.state === "waiting" ? ["The call starts as soon as the models have loaded."] : [];
}

// No button takes the focus, or a Space that was meant to scroll would press it.
function draw() {
  const free = !call && (phase === "ready" || phase === "loading");
  const [voice, last] = [results.findLast((result) => result.replayable), results.at(-1)];
  const shown = {
    start: free,
    "hang-up": call?.state === "talking",
    stop: phase === "replaying",
    connect: !connected(),
    replay: free && voice,
    report: free && last?.report,
    // During a call, its turns take that place.
    "side-by-side": last && !inCall(),
  };
  for (const [id, visible] of Object.entries(shown)) byId(id).hidden = !visible;
  setText("start", last ? "Start another call" : "Start the call");
  if (voice) setText("replay", `Replay call ${voice.number} with these settings`);
  if (last?.report) Object.assign(byId("report"), { href: last.report, textContent: `Open the report of call ${last.number}` });
  byId("settings").disabled = !free;
  byId("level").value = inCall() ? moment.level_dbfs : QUIET.level_dbfs;
  setText("floor", floorText());
  setText("notes", notes().join(" "));
  setText("caller-words", moment.caller);
  setText("agent-words", moment.agent);
}

function drawVerdict({ verdict, grade, figures }) {
  Object.assign(byId("verdict"), { textContent: verdict, className: grade });
  for (const figure of FIGURES) figure.textContent = figures[figure.dataset.figure] ?? "-";
}

function clearCall(heading) {
  moment = QUIET;
  byId("call-title").textContent = heading;
  byId("turns").replaceChildren();
  drawVerdict({ verdict: HEADLINE, grade: "", figures: {} });
}

function dropCall() {
  if (call) closeAudio(call);
  call = null;
}

const BOARD = {
  phase(message) {
    phase = message.phase;
    if (phase === "ready" && call?.state === "waiting") dial();
    if (phase === "ready" && call?.state === "saving") dropCall();
  },
  message: ({ text, failed }) => say(text, failed),
  settings: drawSettings,
  call(message) {
    folder = message.folder;
    clearCall(message.title);
    byId("tuning").open = false;
  },
  now: (message) => (moment = message),
  turn: drawTurn,
  verdict: drawVerdict,
  result(message) {
    results.push(message);
    drawCalls(results, true);
  },
};

function connect() {
  let opened = false;
  board = new WebSocket(`ws://${location.host}/board`);
  board.onopen = () => {
    // This may be another command, to which nothing on the page belongs.
    opened = true;
    drawCalls((results = []), true);
    clearCall("Now");
    say("");
  };
  board.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    BOARD[message.type](message);
    draw();
  };
  board.onclose = () => {
    const rescue = inCall() ? `The call so far is in ${folder}, and turnscope report makes its report from that folder. ` : "";
    if (!opened) say(`Turnscope is not running. ${AGAIN}`, true);
    else if (phase !== "ended") say(`The connection to Turnscope was lost. ${rescue}${AGAIN}`, true);
    if (phase !== "ended") phase = "lost";
    dropCall();
    drawCalls(results, false);
    draw();
  };
}

const CALL = {
  async open(own) {
    try {
      await openAudio(own);
      if (own !== call || own.state !== "starting") return closeAudio(own);
      own.socket.postMessage({ type: "hello", rate: own.context.sampleRate, unstated: own.unstated, changes: own.changes });
    } catch (error) {
      own.socket.postMessage({ type: "refused", reason: error.message });
      say(REFUSALS[error.name] ?? `The microphone could not be opened: ${error.message}`, true);
    }
  },
  ready(own) {
    own.state = "talking";
    own.line.port.postMessage({ running: true });
  },
  busy: dropCall,
  closed(own) {
    own.state = "saving";
    closeAudio(own);
    if (phase === "ready") dropCall();
  },
};

function dial() {
  const own = Object.assign(call, { state: "starting", socket: new Worker("socket.js") });
  own.socket.onerror = () => own.socket.onmessage({ data: { type: "closed" } });
  own.socket.onmessage = ({ data }) => {
    if (own === call) CALL[data.type](own);
    draw();
  };
}

byId("start").onclick = () => {
  call = { state: "waiting", changes: changedSettings() };
  if (phase === "ready") {
    say("");
    dial();
  }
  draw();
};
byId("hang-up").onclick = () => {
  call.state = "saving";
  call.socket.postMessage("hang up");
  closeAudio(call);
  draw();
};
byId("replay").onclick = () => board.send(JSON.stringify({ type: "replay", changes: changedSettings() }));
byId("stop").onclick = () => board.send(JSON.stringify({ type: "stop" }));
byId("connect").onclick = connect;
addEventListener("beforeunload", (event) => call?.state === "talking" && event.preventDefault());
[moment, results] = [QUIET, []];
connect();
