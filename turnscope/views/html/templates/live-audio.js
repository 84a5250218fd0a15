// The live page's microphone and speaker, joined through the worklet to a call's socket.
const REFUSALS = {
  NotAllowedError: "The microphone was refused. Allow it for this page in the browser's address bar, and start again.",
  NotFoundError: "The browser found no microphone. Plug one in, and start again.",
  NotReadableError: "The microphone is in use by another program. Close that, and start again.",
};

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
  track.onended = () => own.socket.postMessage("microphone lost");
  // Firefox states no delay for its input.
  const stated = { microphone: track.stats?.latency ?? track.getSettings().latency, speaker: own.context.outputLatency };
  own.unstated = Object.keys(stated).filter((device) => stated[device] === undefined);
  const reportDelays = () => {
    const output = own.context.baseLatency + (own.context.outputLatency ?? 0);
    // Where the browser measures its input's delay, that is nearer than the one that it states.
    const input = track.stats?.latency || 1000 * (track.getSettings().latency ?? 0);
    own.line.port.postMessage({ delays: [input, 1000 * output] });
  };
  reportDelays();
  own.timer = setInterval(reportDelays, 100);
}

function closeAudio(own) {
  clearInterval(own.timer);
  own.microphone?.getTracks().forEach((track) => track.stop());
  if (own.context && own.context.state !== "closed") own.context.close();
}
