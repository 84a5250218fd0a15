"""A program that stands in for a bot under `watch`: it reports scripted calls at full speed, as a tap does.

Each argument is a worker, as steps with commas between: join, turn, fail, ask, quiet:S, gone:S, leave, die.
"""

import os
import sys
import time
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Client
from pathlib import Path

import soundfile

from turnscope.watch.taps import events
from turnscope.watch.taps.link import ADDRESS_VARIABLE

SAID, REPLIED, QUOTED = "my name is Zelda Plimsoll", "Hello Zelda, your table is ready.", "no row for Zelda"
WAIT_MS = 1000
_CLIPS = Path(__file__).parents[2] / "audio_fixtures/conversation"
_BYTES_PER_MS, _SPEECH_MS = 32, (250, 1695)


@cache
def _speech():
    audio = soundfile.read(_CLIPS / "02-question.flac", dtype="int16")[0]
    return audio.tobytes()[_SPEECH_MS[0] * _BYTES_PER_MS :][: 1440 * _BYTES_PER_MS]


class Worker:
    def __init__(self, connection):
        self._connection, self._now_ms, self._due = connection, time.time() * 1000, []
        self._send(events.CallOpened(self._now_ms, "LiveKit", "1.8", False))
        self._due += [events.ServiceSeen(self._now_ms, name, "Scripted", "m") for name in ("llm", "tts")]

    def join(self):
        self._due.append(events.CallerJoined(self._now_ms))

    def leave(self):
        self._due.append(events.CallerLeft(self._now_ms))

    def quiet(self, seconds):
        self._hear(bytes(round(float(seconds) * 1000) * _BYTES_PER_MS))

    def gone(self, seconds):
        for _ in range(int(seconds)):
            self._tick(1000)

    def ask(self):
        self.quiet(0.48)
        self._due.append(events.VadStarted(self._now_ms + 100))
        self._hear(_speech())
        self._after(200, events.VadStopped)
        self._after(250, events.Transcribed, SAID, True)
        self._after(300, events.TurnEnded)
        self._after(300, events.WorkStarted, "llm")

    def fail(self):
        self.ask()
        self._after(500, events.ServiceFailed, QUOTED, "llm")
        self._after(500, events.WorkEnded, "llm")
        self.quiet(3.2)

    def turn(self):
        self.ask()
        self._after(500, events.WorkOutput, "llm", REPLIED)
        self._after(850, events.WorkEnded, "llm")
        self._after(850, events.WorkStarted, "tts")
        self._after(860, events.WorkOutput, "tts", REPLIED)
        self._after(WAIT_MS - 10, events.Synthesized, 1440)
        self._after(WAIT_MS - 10, events.WorkEnded, "tts")
        self._after(WAIT_MS, events.PlaybackStarted)
        self._after(WAIT_MS, events.AgentAudio, _speech(), 16_000, 1)
        self._after(WAIT_MS + 1440, events.PlaybackStopped)
        self.quiet(3.2)

    def play(self, steps):
        for name, *values in (step.split(":") for step in steps.split(",")):
            if name == "die":
                return
            getattr(self, name)(*values)
        self._send(*self._due, events.CallClosed(self._now_ms))
        with suppress(EOFError):
            self._connection.recv_bytes()

    def _after(self, ms, kind, *fields):
        self._due.append(kind(self._now_ms + ms, *fields))

    def _hear(self, pcm):
        for start in range(0, len(pcm), 160 * _BYTES_PER_MS):
            piece = pcm[start : start + 160 * _BYTES_PER_MS]
            self._after(len(piece) / _BYTES_PER_MS, events.CallerAudio, piece, 16_000, 1)
            self._tick(len(piece) / _BYTES_PER_MS)

    def _tick(self, ms):
        self._now_ms += ms
        due = sorted((one for one in self._due if one.at_ms <= self._now_ms), key=lambda one: one.at_ms)
        self._due = [one for one in self._due if one.at_ms > self._now_ms]
        self._send(*due, events.Tick(self._now_ms))

    def _send(self, *batch):
        self._connection.send_bytes(events.encode(batch))


def work(steps, connection=None):
    # A recorder that has given up closes its end.
    with suppress(ConnectionError), connection or Client(os.environ[ADDRESS_VARIABLE]) as own:
        Worker(own).play(steps)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        work(each)
