// The live page: it opens the microphone, joins the worklet to the socket, and shows what it is told.
const FLOORS = { you: "You speak", thinking: "The agent thinks", agent: "The agent speaks", listening: "Listening" };
const REFUSALS = {
  NotAllowedError: "The microphone was refused. Allow it for this page in the browser's address bar, and start again.",
  NotFoundError: "The browser found no microphone. Plug one in, and start again.",
  NotReadableError: "The microphone is in use by another program. Close that, and start again.",
};
let call = null;

const say = (text) => (byId("message").textContent = text);

function showButton(id) {
  for (const one of ["start", "hang-up", "report"]) byId(one).hidden = one !== id;
  byId(id)?.focus();
}

async function openAudio(own) {
  const wanted = { echoCancellation: byId("start").dataset.echo === "true", noiseSuppression: false, autoGainControl: false };
  own.microphone = await navigator.mediaDevices.getUserMedia({ audio: { ...wanted, channelCount: 1 } });
  own.context = new AudioContext({ latencyHint: "interactive" });
  await own.context.audioWorklet.addModule("worklet.js");
  await own.context.resume();
  own.line = new AudioWorkletNode(own.context, "line", { channelCount: 1, channelCountMode: "explicit", outputChannelCount: [1] });
  own.context.createMediaStreamSource(own.microphone).connect(own.line).connect(own.context.destination);
  const { port1, port2 } = new MessageChannel();
  own.line.port.postMessage({ socket: port1 }, [port1]);
  own.socket.postMessage({ worklet: port2 }, [port2]);
  const [track] = own.microphone.getAudioTracks();
  track.onended = () => {
    own.socket.postMessage("microphone lost");
    say("The microphone was lost, so the call has ended.");
  };
  const reportDelays = () => {
    const output = own.context.baseLatency + (own.context.outputLatency ?? 0);
    // Where the browser measures its input's delay, that is nearer than the one that it states.
    const input = track.stats?.latency || 1000 * (track.getSettings().latency ?? 0);
    own.line.port.postMessage({ delays: [input, 1000 * output] });
  };
  reportDelays();
  own.timer = setInterval(reportDelays, 100);
}

function closeAudio() {
  clearInterval(call.timer);
  call.microphone?.getTracks().forEach((track) => track.stop());
  if (call.context && call.context.state !== "closed") call.context.close();
  byId("level").value = -60;
}

function showTurn({ turn, figures, grade, verdict }) {
  byId("verdict").textContent = verdict;
  byId("verdict").className = grade;
  for (const [name, value] of Object.entries(figures)) byId(`figure-${name}`).textContent = value;
  const card = add(byId("turns"), "section", turn.lost ? { class: "trouble" } : {});
  byId("turns").prepend(card);
  const heading = add(card, "div", { class: "bar" });
  add(heading, "h3", {}, title(turn));
  drawBadges(add(heading, "span"), turn);
  const columns = add(card, "div", { class: "columns" });
  drawWaterfall(add(columns, "div", { class: "waterfall" }), turn);
  listPairs(add(columns, "dl", { class: "pairs" }), wordsOf(turn));
}

function giveUp(text) {
  call.state = "over";
  closeAudio();
  say(text);
  byId("floor").textContent = "Not started";
  showButton("start");
}

const HANDLERS = {
  async open() {
    const own = call;
    try {
      await openAudio(own);
      own.socket.postMessage({ type: "hello", rate: own.context.sampleRate });
    } catch (error) {
      own.socket.postMessage({ type: "refused", reason: error.message });
      giveUp(REFUSALS[error.name] ?? `The microphone could not be opened: ${error.message}`);
    }
  },
  ready() {
    call.state = "talking";
    call.line.port.postMessage({ running: true });
    showButton("hang-up");
  },
  busy: () => giveUp("Another tab has this call. Use that one."),
  now({ level_dbfs, floor, caller, agent }) {
    if (call.state !== "talking") return;
    byId("level").value = level_dbfs;
    byId("floor").textContent = FLOORS[floor];
    // The last words stay until there are new ones.
    if (caller) byId("caller-words").textContent = caller;
    if (agent) byId("agent-words").textContent = agent;
  },
  turn: showTurn,
  ended({ folder, report }) {
    call.state = "over";
    closeAudio();
    byId("floor").textContent = "Ended";
    say(`${byId("message").textContent} The call is saved in ${folder}`.trim());
    if (report) byId("report").href = URL.createObjectURL(new Blob([report], { type: "text/html" }));
    showButton(report && "report");
  },
  closed() {
    if (call.state === "starting") giveUp("Turnscope is not running. Run turnscope live --web, and try again.");
    else if (call.state !== "over") giveUp("The connection to Turnscope was lost. The call so far is in its run folder.");
  },
};

byId("start").onclick = () => {
  say("");
  showButton(null);
  byId("floor").textContent = "Starting";
  const own = (call = { state: "starting", socket: new Worker("socket.js") });
  own.socket.onmessage = ({ data }) => own === call && HANDLERS[data.type](data);
  own.socket.onerror = HANDLERS.closed;
};
byId("hang-up").onclick = () => {
  call.state = "saving";
  call.socket.postMessage("hang up");
  closeAudio();
  byId("floor").textContent = "Saving";
  showButton(null);
};
