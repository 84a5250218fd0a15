"""One conversation with a real Pipecat bot, as `call`, `watch --call`, `watch` and `analyze` each tell it."""

import numpy as np
import pytest

import turnscope
from tests.support.bots import example_bot, running_bot, watch_call_command
from tests.support.recordings import ANSWERS
from tests.support.running import QUESTION, TURNSCOPE, agent_sounds, cli
from tests.support.vendors.server import Vendors
from turnscope.core.audio_format import to_pcm

PAUSE_MS, TOOL_MS = 1400, 4000
SPEECH = {
    "Hello, how can I help?": ANSWERS[0],
    "Let me check.": ANSWERS[3][:16_000],
    "Here you are.": np.concatenate([ANSWERS[1], np.zeros(PAUSE_MS * 16), ANSWERS[2]]),
}
CHANGES = {
    "sleep(0.4)": f"sleep({TOOL_MS / 1000})",
    "OpenAITTSService(**API)": "OpenAITTSService(**API, sample_rate=16_000)",
}
# A busy machine starts a bot's greeting late.
PATIENT = ["--set", "caller.greeting_ms=6000"]
# Two commands that read the same samples differ only in where they put the caller's last word.
SAME_AUDIO_MS = 20
# Plain `watch` hears the call at the bot's end of the line.
OTHER_END_MS = 400


class SpeakingVendors(Vendors):
    """Its TTS has a real voice, and its LLM calls the tool only in the last turn."""

    def __init__(self):
        super().__init__()
        self.reply, self.preamble = "Here you are.", "Let me check. "

    def _calls_due(self, offered, rounds_done):
        turns = sum(message["role"] == "user" for message in self.messages[-1]["messages"])
        return super()._calls_due(offered if turns == 3 else [], rounds_done)

    async def _say(self, request, text, rate, send):
        await self._work()
        await send(to_pcm(SPEECH[text.strip()]).tobytes())


def records_of(folder):
    """Those of the run, and those that `analyze` makes of its recording."""
    assert cli("analyze", folder / "call.wav", "--out", folder.with_name("analyzed")).returncode == 0
    return turnscope.open_run(folder).records, turnscope.open_run(folder.with_name("analyzed")).records


def figures(records):
    """Of each turn: its length, the wait for the first sound, and the dead air."""
    return [
        ms
        for one in records
        for ms in (one.speech_end_ms - one.speech_start_ms, one.latency_ms, one.dead_air_ms)
    ]


def check_against_the_script(records):
    assert [(one.outcome, one.standing, one.doubts) for one in records] == [
        ("answered", "timed", []),
        ("interrupted", "timed", []),
        ("answered", "timed", []),
    ]
    assert records[0].dead_air_ms >= PAUSE_MS


def check_against_analyze(folder):
    own, analyzed = records_of(folder)
    check_against_the_script(own)
    check_against_the_script(analyzed)
    assert figures(own) == pytest.approx(figures(analyzed), abs=SAME_AUDIO_MS)
    for figure in (lambda records: records[1].barge_in.stop_ms, lambda records: waits(records[:2])):
        assert figure(own) == pytest.approx(figure(analyzed), abs=SAME_AUDIO_MS)
    # A recording does not show that words were a filler, so there the rest of the wait is dead air.
    filled = own[2]
    _, answer_ms, *_ = (
        start for start, _ in agent_sounds(folder / "call.wav", gap_ms=900) if start > filled.speech_end_ms
    )
    assert filled.answer_ms == pytest.approx(answer_ms - filled.speech_end_ms, abs=SAME_AUDIO_MS)
    assert filled.answer_ms > filled.stages["tool"] > TOOL_MS / 2
    return own


def waits(records):
    return [one.answer_ms for one in records]


@pytest.fixture
def scenario(tmp_path):
    """The first reply has a pause in it, the second is barged in on, and the third has a spoken filler."""
    turn = f'[[turn]]\naudio = "{QUESTION.audio}"\nspeech = {list(QUESTION.speech)}\n'
    (tmp_path / "scenario.toml").write_text(f"{turn * 3}barge_in_after_ms = 1000\n")
    return tmp_path / "scenario.toml"


def test_watch_call_and_analyze_agree(tmp_path, scenario):
    with SpeakingVendors() as vendors:
        command, variables = watch_call_command(None, tmp_path, f"{vendors.url}/v1", CHANGES)
        result = cli(
            "watch", "--play", scenario, "--out", tmp_path / "run", *PATIENT, *command, env=variables
        )
    assert result.returncode == 0, result.stderr
    check_against_analyze(tmp_path / "run")


def test_call_watch_and_analyze_agree(tmp_path, scenario):
    watch = [TURNSCOPE, "watch", "--out", tmp_path / "inside", "--"]
    with (
        SpeakingVendors() as vendors,
        running_bot(example_bot(None, tmp_path, CHANGES), f"{vendors.url}/v1", tmp_path, watch) as bot,
    ):
        result = cli("call", bot.url, scenario, "--protocol", "pipecat", "--out", tmp_path / "run", *PATIENT)
    assert result.returncode == 0, result.stderr
    called = check_against_analyze(tmp_path / "run")
    watched = turnscope.open_run(tmp_path / "inside/call-1").records
    check_against_the_script(watched)
    assert figures(watched) + waits(watched) == pytest.approx(
        figures(called) + waits(called), abs=OTHER_END_MS
    )
