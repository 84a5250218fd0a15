"""A private PulseAudio server, whose null sink stands in for a room: the caller left, the agent right."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.running import TURNSCOPE, need, set_flags, wait_until
from turnscope.instrumentation.marks.stored import mark_to_json
from turnscope.results.reader import read_marks

MONO = "channels=1 channel_map=mono remix=no"
MODULES = (
    "module-null-sink sink_name=room channels=2 rate=48000 norewinds=1",
    f"module-remap-sink sink_name=mouth master=room master_channel_map=front-left {MONO}",
    f"module-remap-sink sink_name=speaker master=room master_channel_map=front-right {MONO}",
)


class Room:
    def __init__(self, folder, stack):
        self.env = os.environ | {
            "PULSE_SERVER": f"unix:{folder}/socket",
            "PULSE_RUNTIME_PATH": str(folder),
            "PULSE_STATE_PATH": str(folder),
            "PULSE_COOKIE": f"{folder}/cookie",
            "PULSE_SOURCE": "mouth.monitor",
            "PULSE_SINK": "speaker",
        }
        self._stack = stack
        modules = (f"module-native-protocol-unix socket={folder}/socket auth-anonymous=1", *MODULES)
        flags = [
            "-n",
            "--exit-idle-time=-1",
            "--use-pid-file=no",
            *(f"--load={module}" for module in modules),
        ]
        self.server = self.spawn("pulseaudio", *flags, stderr=subprocess.DEVNULL)
        wait_until(lambda: "speaker" in self.pactl("list", "short", "sinks"))

    def spawn(self, *command, **options):
        process = self._stack.enter_context(
            subprocess.Popen(list(map(str, command)), env=self.env, **options)
        )
        self._stack.callback(process.kill)
        return process

    def pactl(self, *arguments):
        return subprocess.run(["pactl", *arguments], env=self.env, capture_output=True, text=True).stdout

    def say(self, path):
        return self.spawn("paplay", "--device=mouth", "--latency-msec=40", path)

    def feed_back(self, delay_ms, gain_db):
        """Let the microphone hear the speaker."""
        route = ["source=speaker.monitor", "sink=mouth", f"latency_msec={delay_ms}", "adjust_time=0"]
        module = self.pactl("load-module", "module-loopback", *route).strip()
        streams = self.pactl("list", "sink-inputs").split("Sink Input #")
        (stream,) = [one.split()[0] for one in streams if f"Owner Module: {module}\n" in one]
        self.pactl("set-sink-input-volume", stream, f"{10 ** (gain_db / 20):.4f}")

    def live(self, folder, preset, overrides):
        return Call(self, folder, preset, overrides)


class Call:
    def __init__(self, room, folder, preset, overrides):
        self.folder = folder
        flags = ["--input", "pulse", "--output", "pulse", "--preset", preset, "--out", folder]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = room.spawn(TURNSCOPE, "live", *flags, *set_flags(overrides), **pipes)
        self.wait_for("health")

    def count(self, kind, **data):
        assert self.process.poll() is None, self.process.stderr.read()
        marks = read_marks(self.folder) if (self.folder / "run.json").exists() else []
        return sum(mark.kind == kind and data.items() <= mark_to_json(mark).items() for mark in marks)

    def wait_for(self, kind, count=1, **data):
        wait_until(lambda: self.count(kind, **data) >= count, 120)

    def hang_up(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.communicate(timeout=30)


@contextmanager
def open_room():
    need(shutil.which("pulseaudio") and shutil.which("paplay"), "PulseAudio is not installed")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        yield Room(Path(folder), stack)
