// Records and plays on the browser's audio thread, so that both are counted on one clock.
// tab.py gives the packets' layout.
const UP_HEADER = 24;
const DOWN_HEADER = 16;
const QUANTUM = 128;
const PACKET = QUANTUM * Math.ceil(sampleRate / 100 / QUANTUM);

class Line extends AudioWorkletProcessor {
  constructor() {
    super();
    // A second of audio, kept at its frame's place.
    this.ahead = new Float32Array(Math.round(sampleRate));
    this.origin = null;
    this.running = false;
    this.packet = null;
    this.roundTrip = this.lost = this.filled = 0;
    this.delays = [0, 0];
    this.port.onmessage = ({ data }) => {
      if (data.socket) {
        this.socket = data.socket;
        this.socket.onmessage = (event) => this.receive(event.data);
      }
      this.delays = data.delays ?? this.delays;
      this.running = data.running ?? this.running;
    };
  }

  receive(buffer) {
    const header = new DataView(buffer);
    const [start, askedAt] = [header.getFloat64(0, true), header.getFloat64(8, true)];
    const now = currentFrame - this.origin;
    this.roundTrip = Math.max(this.roundTrip, now - askedAt);
    new Int16Array(buffer, DOWN_HEADER).forEach((sample, index) => {
      if (start + index < now) this.lost++;
      else this.ahead[(start + index) % this.ahead.length] = sample / 32768;
    });
  }

  process([input], [output]) {
    if (!this.running) return true;
    this.origin ??= currentFrame;
    const now = currentFrame - this.origin;
    if (!this.packet) {
      this.packet = new DataView(new ArrayBuffer(UP_HEADER + 2 * PACKET));
      this.packet.setFloat64(0, now, true);
    }
    for (let index = 0; index < QUANTUM; index++) {
      const place = (now + index) % this.ahead.length;
      output[0][index] = this.ahead[place];
      this.ahead[place] = 0;
      const sample = Math.max(-32768, Math.min(32767, Math.round((input[0]?.[index] ?? 0) * 32768)));
      this.packet.setInt16(UP_HEADER + 2 * this.filled++, sample, true);
    }
    if (this.filled === PACKET) {
      [this.roundTrip, this.lost, ...this.delays].forEach((value, index) => {
        this.packet.setFloat32(8 + 4 * index, value, true);
      });
      this.socket.postMessage(this.packet.buffer, [this.packet.buffer]);
      this.packet = null;
      this.roundTrip = this.lost = this.filled = 0;
    }
    return true;
  }
}

registerProcessor("line", Line);
