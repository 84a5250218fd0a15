"""Does a watched bot's first advice save what it says? Its lines are pasted in as they are printed."""

import argparse
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL

import numpy as np
import soundfile

from benchmarks.support.harness import print_table
from tests.support.bots import is_listening, watch_call_command
from tests.support.pasting import pasted
from tests.support.running import QUESTION, ROOT, TURNSCOPE, set_flags, wait_until
from tests.support.servers import free_port
from turnscope.results.reader import Run, open_run

TURNS = 6
CALLER = ["caller.greeting_ms=20000", "caller.reply_end_ms=700", "caller.gap_ms=300"]
QUICK = ["stt.latency_ms=50", "llm.latency_ms=150", "tts.latency_ms=50", "llm.reply=Yes."]
LONG = "We can seat the four of you by the window at seven."
NO_TOOL = {
    "pipecat": {"tools=ToolsSchema([find_table])": "", "llm.register_direct_function(find_table)": ""},
    "livekit": {", tools=[find_table]": ""},
}
# On a busy machine Smart Turn's model varies by more than a saving may, so these stand in for it.
SURE = """from pipecat.audio.turn.smart_turn.local_smart_turn_v3 import LocalSmartTurnAnalyzerV3
LocalSmartTurnAnalyzerV3._predict_endpoint = lambda *_: {"prediction": 1, "probability": 0.9}
API = {"""
PAUSES = 6
# It doubts each pause, and the real end of every third turn.
DOUBTING = f"""import time
from pipecat.audio.turn.smart_turn.local_smart_turn_v3 import LocalSmartTurnAnalyzerV3
turns = [[0]]

def predict(*_):
    if time.time() - turns[-1][-1] > 2.3:
        turns.append([])
    turns[-1].append(time.time())
    finished = len(turns[-1]) > {PAUSES} and len(turns) % 3 != 0
    return {{"prediction": int(finished), "probability": 0.9 if finished else 0.1}}

LocalSmartTurnAnalyzerV3._predict_endpoint = predict
API = {{"""


@dataclass(frozen=True)
class Bot:
    about: str
    framework: str
    services: list[str]
    changes: dict[str, str] = field(default_factory=dict)
    has_tool: bool = False
    hesitant: bool = False


SLOW_WRITER = ["llm.tokens_per_s=12", f"llm.reply={LONG}"]
SOME_LONG = ["llm.tokens_per_s=8", f'llm.replies=["Yes.", "{LONG}", "Yes.", "Yes.", "{LONG}"]']
PATIENT = {'"turn_detection": "vad"': '"turn_detection": "vad", "endpointing": {"min_delay": 1.0}'}
BOTS = {
    "pipecat-time-out": Bot("Smart Turn's time-out in 2 of 6 turns", "pipecat-newest", [], hesitant=True),
    "pipecat-clause": Bot("a long first sentence", "pipecat-newest", SLOW_WRITER),
    "livekit-clause": Bot("a long first sentence in 2 of 6 turns", "livekit", SOME_LONG),
    "livekit-tool": Bot("a tool in each turn", "livekit", ["llm.latency_ms=500"], has_tool=True),
    "pipecat-tool": Bot("a tool in each turn", "pipecat-newest", ["llm.latency_ms=500"], has_tool=True),
    "livekit-tts": Bot("TTS held by a 1 s wait", "livekit", ["tts.latency_ms=300"], PATIENT),
    "pipecat-silence": Bot("a voice that starts late", "pipecat-newest", ["tts.leading_silence_ms=300"]),
    "livekit-silence": Bot("a voice that starts late", "livekit", ["tts.leading_silence_ms=300"]),
}
USUAL = list(BOTS)[:4]


@contextmanager
def services(overrides: Sequence[str]) -> Iterator[str]:
    port = free_port()
    flags = ["--preset", "sim", "--port", str(port), *set_flags(overrides)]
    with subprocess.Popen([TURNSCOPE, "serve", *flags], stdout=DEVNULL, stderr=DEVNULL) as server:
        try:
            wait_until(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def hesitant_speech(path: Path) -> Path:
    """A shorter wait leads only after 30 pauses, so each turn has several."""
    samples, rate = soundfile.read(QUESTION.audio)
    onset = int(np.argmax(np.abs(samples) > 0.05))
    words, pause = samples[onset : onset + round(0.7 * rate)], np.zeros(round(0.6 * rate))
    soundfile.write(path, np.concatenate([pause, words] * (PAUSES + 1) + [pause]), rate)
    return path


def call(bot: Bot, folder: Path, code: str = "") -> tuple[Run, str]:
    """The run, and what it printed."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    speech = hesitant_speech(folder / "hesitant.wav") if bot.hesitant else QUESTION.audio
    with services([*QUICK, *bot.services]) as url:
        framework = bot.framework.partition("-")[0]
        changes = {"API = {": DOUBTING if bot.hesitant else SURE} if framework == "pipecat" else {}
        changes |= bot.changes | ({} if bot.has_tool else NO_TOOL[framework])
        command, variables = watch_call_command(bot.framework, folder, url, changes)
        command[-1].write_text(pasted(command[-1].read_text(), code))
        variables["PYTHONPATH"] += f"{os.pathsep}{ROOT}"
        flags = [*["--play", speech] * TURNS, "--out", folder / "run", *set_flags(CALLER)]
        with (folder / "printed.txt").open("w") as out:
            subprocess.run([TURNSCOPE, "watch", *flags, *command], env=os.environ | variables, stdout=out)
    run = open_run(folder / "run")
    assert run.summary.answer_ms.n == TURNS, f"see {folder / 'printed.txt'}"
    return run, (folder / "printed.txt").read_text()


def measure(name: str, out: Path) -> tuple[list[str], bool]:
    bot = BOTS[name]
    before, printed = call(bot, out / name / "before")
    first = re.search(
        r"^1\. Save ([\d,]+) ms(?:(?!^2\. ).)*?\n\n(# .*?)\n\n(?=\d\. Save)", printed, re.M | re.S
    )
    assert first, f"{name}'s first advice has no lines to paste: see {out / name}"
    after, _ = call(bot, out / name / "after", first[2])
    old, new = before.summary.answer_ms, after.summary.answer_ms
    said_ms, saved_ms = float(first[1].replace(",", "")), old.mean - new.mean
    met = abs(saved_ms - said_ms) <= max(0.2 * said_ms, 30)
    action = re.split(r"\.(?!\w)|,| \(", before.summary.advice[0].change)[0]
    figures = (old.p50, before.summary.slow_turns.wait_ms, said_ms, saved_ms)
    about = f"{before.manifest.versions['bot']}, {bot.about}"
    return [about, action, *(f"{ms:,.0f}" for ms in figures), "yes" if met else "no"], met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bots", nargs="*", default=USUAL, help=", ".join(BOTS))
    parser.add_argument("--out", type=Path, default=Path("runs/pasted-advice"))
    parser.add_argument("--at-once", type=int, default=2, help="A bot takes about half a core.")
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.at_once) as threads:
        results = list(threads.map(lambda name: measure(name, arguments.out.resolve()), arguments.bots))
    heading = ["ms", "first advice", "median", "slowest", "said", "saved", "within 20% or 30 ms"]
    print_table(heading, [row for row, _ in results])
    raise SystemExit(not all(met for _, met in results))


if __name__ == "__main__":
    main()
