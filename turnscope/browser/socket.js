// Holds the WebSocket in a worker, so that drawing the page never holds up the audio.
const socket = new WebSocket(`ws://${location.host}/call`);
socket.binaryType = "arraybuffer";
let worklet;

const send = (data) => socket.readyState === WebSocket.OPEN && socket.send(data);

socket.onopen = () => postMessage({ type: "open" });
socket.onclose = () => {
  postMessage({ type: "closed" });
  close();
};
socket.onmessage = ({ data }) => (typeof data === "string" ? postMessage(JSON.parse(data)) : worklet.postMessage(data, [data]));

onmessage = ({ data }) => {
  if (data.worklet) {
    worklet = data.worklet;
    worklet.onmessage = (event) => send(event.data);
  } else send(typeof data === "string" ? data : JSON.stringify(data));
};
