"""The scored end of turn in the real pipeline, on simulated services."""

import pytest
from pipecat.audio.turn.base_turn_analyzer import BaseTurnAnalyzer, BaseTurnParams, EndOfTurnState

from tests.support.running import HESITATION, QUESTION, agent_sounds, play, spans_in
from turnscope.core.errors import InputError
from turnscope.core.notices import Notice
from turnscope.pipeline.providers.interfaces import SttProvider, Transcript

pytestmark = pytest.mark.usefixtures("no_leaks")

SCORED = ["turn.provider=scored", "turn.word_cues=true", "vad.provider=silero", "vad.start_ms=60"]


class Punctuates(SttProvider):
    async def transcribe(self, audio, request, draft="", final=True):
        whole = len(audio) > 3 * 16_000
        return Transcript(
            "I would like a table." if whole else "I would like", ending=0.99 if whole else 0.02
        )


class HearsAnEnding(BaseTurnAnalyzer):
    speech_triggered, params = True, BaseTurnParams()

    def append_audio(self, buffer, is_speech):
        return EndOfTurnState.INCOMPLETE

    async def analyze_end_of_turn(self):
        return EndOfTurnState.COMPLETE, None

    def clear(self):
        pass


class Breaks(HearsAnEnding):
    async def analyze_end_of_turn(self):
        raise RuntimeError("no model")


async def test_each_silence_has_its_evidence_in_the_record_and_the_trace(tmp_path):
    overrides = [*SCORED, "turn.silence_ms=1000", f"turn.analyzer={__name__}:HearsAnEnding"]
    (record,) = (await play(tmp_path, [HESITATION], overrides, stt=Punctuates())).records
    pause, end = record.decisions[0], record.decisions[-1]
    assert (pause.ended_turn, pause.evidence) == (False, {"stt": 0.02, "audio": 1})
    assert (end.ended_turn, end.evidence, end.reason) == (True, {"stt": 0.99, "audio": 1}, record.decision)
    assert pause.wait_ms > 1000 > end.wait_ms
    assert record.latency_ms >= end.wait_ms
    assert (record.early_replies, record.talked_over_ms) == (0, None)
    spans = [span for span in spans_in(tmp_path) if span["name"] == "end_of_turn"]
    assert len(spans) == len(record.decisions)
    assert {"key": "turnscope.evidence.stt", "value": {"doubleValue": 0.99}} in spans[-1]["attributes"]


async def test_a_turn_is_judged_without_an_analyzer_that_fails(tmp_path):
    overrides = [*SCORED, "turn.silence_ms=600", f"turn.analyzer={__name__}:Breaks"]
    with pytest.warns(Notice, match="without its audio signal.*no model"):
        (record,) = (await play(tmp_path, [QUESTION], overrides, stt=Punctuates())).records
    assert (record.outcome, list(record.decisions[-1].evidence)) == ("answered", ["stt"])


@pytest.mark.parametrize(
    ("path", "cause"), [("no.such:Class", "cannot be loaded"), ("builtins:dict", "is not a")]
)
async def test_what_is_no_analyzer_is_refused(tmp_path, path, cause):
    with pytest.raises(InputError, match=f"turn.analyzer {path} {cause}"):
        await play(tmp_path, [QUESTION], [*SCORED, f"turn.analyzer={path}"])


async def test_the_time_talked_over_matches_the_recording(tmp_path):
    (record,) = (await play(tmp_path, [HESITATION], ["llm.reply=This reply is far too long."])).records
    start_ms, end_ms = agent_sounds(tmp_path / "call.wav")[0]
    assert (record.early_replies, record.talked_over_ms) == (1, end_ms - start_ms)
