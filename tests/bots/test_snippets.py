"""The lines that advice gives, and the reading of a bot's settings, on each framework. No call is made."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.bots import python_of
from tests.support.pasting import parts_of
from turnscope.instrumentation.advice.change import MeasuredAgent
from turnscope.instrumentation.advice.snippets import setting_snippet, snippet
from turnscope.watch.taps import bot_settings

HERE = Path(__file__).parent
REPLIES = ["We can seat you at seven.", "Sure, that is 1,200 dollars.", "Yes.", "Pay 1,200 now or later."]
PIECES = [
    "We can seat",
    "you at seven.",
    "Sure,",
    "that is 1,200 dollars.",
    "Yes.",
    "Pay 1,200 now",
    "or later.",
]


def checked(release, folder, seconds, **more):
    framework = release.partition("-")[0]
    agent = MeasuredAgent(framework, {"bot": {"VADParams.confidence": 0.55}}, [], [])
    codes = {name: setting_snippet(agent, name, value) for name, value in seconds.items()}
    for name in ("first_clause", "trim_silence", "short_history", "preemptive"):
        codes[name] = snippet(agent, name, words=3, questions=3) or ""
    parts = {name: [lines for _, lines in parts_of(code)] for name, code in (codes | more).items()}
    shutil.copy(bot_settings.__file__, folder)
    variables = {"PYTHONPATH": str(folder), "NLTK_DATA": str(HERE / "stand_ins/nltk_data")}
    variables["PYTHONPATH"] += f"{os.pathsep}{HERE / 'stand_ins'}"
    command = [python_of(release), HERE / f"checks/{framework}_snippets.py", *REPLIES]
    done = subprocess.run(
        command, input=json.dumps(parts), capture_output=True, text=True, env=os.environ | variables
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert (found["said"], found["heard"]) == (PIECES, [[900, 0], [0]])
    assert found["history"] == ["secret prompt", "2", "2", "3", "3", "4"]
    assert "secret" not in json.dumps(found["settings"])
    return found["settings"]


@pytest.mark.parametrize("release", ["pipecat-oldest", "pipecat-newest"])
def test_pipecats_lines_make_their_change(release, tmp_path):
    own = MeasuredAgent("pipecat", {"bot": {"user_turn_strategies": "UserTurnStrategies"}}, [], [])
    seconds = {
        "SmartTurnParams.stop_secs": "1.5",
        "VADParams.stop_secs": "0.3",
        "user_speech_timeout": "0.4",
        "user_turn_stop_timeout": "2.5",
        "ttfs_p99_latency": "0.25",
    }
    more = {"smart_turn_strategy": setting_snippet(own, "SmartTurnParams.stop_secs", "1.25")}
    if release == "pipecat-newest":
        bot = {"filter_incomplete_user_turns": True, "incomplete_long_timeout": 9}
        filtered = MeasuredAgent("pipecat", {"bot": bot}, [], [])
        more["incomplete"] = setting_snippet(filtered, "incomplete_short_timeout", "2.5")
    smart, in_own, vad, speech, stop, stt, text = checked(release, tmp_path, seconds, **more)
    read = [one[name] for one, name in zip((smart, vad, speech, stop, stt), seconds, strict=True)]
    assert (read, in_own["SmartTurnParams.stop_secs"]) == ([1.5, 0.3, 0.4, 2.5, 0.25], 1.25)
    assert (vad["VADParams.confidence"], vad["SmartTurnParams.stop_secs"]) == (0.55, 3)
    assert ("user_turn_strategies" in vad, in_own["user_turn_strategies"]) == (False, "UserTurnStrategies")
    assert speech["stop_strategies"] == "SpeechTimeoutUserTurnStopStrategy"
    assert (text["text_aggregation_mode"], text["text_aggregator"]) == ("sentence", "FirstClauseAggregator")
    if "incomplete" in more:
        assert (text["incomplete_short_timeout"], text["incomplete_long_timeout"]) == (2.5, 9)


def test_livekits_lines_make_their_change(tmp_path):
    seconds = {"endpointing.min_delay": "0.4", "endpointing.max_delay": "1.5", "min_silence_duration": "0.3"}
    stock, changed = checked("livekit", tmp_path, seconds)
    names = [*seconds, "preemptive_generation.preemptive_tts", "turn_detection", "tts_node"]
    assert list(map(stock.get, names)) == [0.5, 3, 0.25, False, "vad", None]
    assert list(map(changed.get, names)) == [0.4, 1.5, 0.3, True, "vad", "FirstClauseAgent"]
    assert (stock["interruption.min_duration"], Path(stock["source"]).name) == (0.5, "livekit_snippets.py")
