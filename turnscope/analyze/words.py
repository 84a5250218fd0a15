"""Adding both sides' words to a recorded call's marks."""

from collections.abc import Callable, Iterator, Sequence

from turnscope.audio_fixtures.spool import Spool
from turnscope.core.audio_format import SAMPLES_PER_MS, Audio
from turnscope.instrumentation.detection.speech_edges import Segment
from turnscope.instrumentation.marks.kinds import Audible, CallerSpeech, Mark, SoundEnd, every

Transcriber = Callable[[Audio], str]
# A side's audio, and where it talks.
Side = tuple[Spool, Sequence[Segment]]

# Whisper takes 30 s at a time, and loses its place across a long silence.
_MAX_PIECE_MS, _MAX_PAUSE_MS = 20_000, 2000
_MARGIN_MS = 200


def with_words(marks: Sequence[Mark], transcribe: Transcriber, caller: Side, agent: Side) -> list[Mark]:
    starts_ms = {mark.attempt: mark.at_ms for mark in every(marks, Audible)}

    def words(side: Side, start_ms: float, end_ms: float) -> str | None:
        audio, speech = side
        within = [one for one in speech if one.end_ms > start_ms and one.start_ms < end_ms]
        spans = ((max(first - _MARGIN_MS, 0), last + _MARGIN_MS) for first, last in _pieces(within))
        texts = (
            transcribe(audio.read(first * SAMPLES_PER_MS, last * SAMPLES_PER_MS)) for first, last in spans
        )
        return " ".join(filter(None, texts)) or None

    def worded(mark: Mark) -> Mark:
        if isinstance(mark, CallerSpeech):
            return mark.replace(transcript=words(caller, mark.onset_ms, mark.end_ms))
        if isinstance(mark, SoundEnd):
            return mark.replace(text=words(agent, starts_ms[mark.attempt], mark.at_ms))
        return mark

    return [worded(mark) for mark in marks]


def words_by_side(marks: Sequence[Mark]) -> tuple[str, str]:
    """All that the caller said, and all that the agent did."""
    caller = " ".join(mark.transcript or "" for mark in every(marks, CallerSpeech))
    return caller, " ".join(mark.text or "" for mark in every(marks, SoundEnd))


def _pieces(speech: Sequence[Segment]) -> Iterator[tuple[int, int]]:
    """Spans that Whisper can take whole, cut at pauses where there are any."""
    joined: list[list[int]] = []
    for start, end in ((round(one.start_ms), round(one.end_ms)) for one in speech):
        if joined and start - joined[-1][1] < _MAX_PAUSE_MS and end - joined[-1][0] <= _MAX_PIECE_MS:
            joined[-1][1] = end
        else:
            joined.append([start, end])
    for start, end in joined:
        yield from ((first, min(first + _MAX_PIECE_MS, end)) for first in range(start, end, _MAX_PIECE_MS))
