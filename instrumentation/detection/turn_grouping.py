"""With no script to say so, which stretches of the caller's speech are turns, and which are backchannels."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from turnscope.instrumentation.detection.speech_edges import TURN_PAUSE_MS, Segment
from turnscope.instrumentation.marks.kinds import CallerSpeech, Edges
from turnscope.instrumentation.marks.recorder import new_request_id

# Speech continues a turn if it resumes within TURN_PAUSE_MS, and before the agent has sounded for this long.
SOUNDED_MS = 500.0
# A sound no longer than this, which the reply outlasts, is a backchannel.
BACKCHANNEL_MS = 1000.0
_OUTLAST_MS = 300.0
# A VAD can fire this long before the onset that the recording shows.
_LEAD_IN_MS = 150.0


@dataclass(frozen=True)
class ReplySpan:
    """A reply, from its first audible sample to its last, which is infinite while it plays."""

    start_ms: float
    end_ms: float = float("inf")
    # Pauses that it came back from.
    pauses: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True)
class CallerSound:
    speech: Segment
    backchannel: bool = False

    def mark(self, edges: Edges, after_ms: float) -> CallerSpeech:
        """This sound as a mark. `after_ms` is where the sound before it ended."""
        return CallerSpeech(
            at_ms=min(max(self.speech.start_ms - _LEAD_IN_MS, after_ms), self.speech.start_ms),
            request_id=new_request_id(),
            onset_ms=self.speech.start_ms,
            end_ms=self.speech.end_ms,
            edges=edges,
            text=self.speech.text or None,
            backchannel=self.backchannel,
        )


def sounded_ms(replies: Sequence[ReplySpan], since_ms: float, until_ms: float) -> float:
    """How long replies that began in this time have sounded within it. `replies` are in order."""
    first, last = (bisect_left(replies, ms, key=lambda reply: reply.start_ms) for ms in (since_ms, until_ms))
    return sum(min(reply.end_ms, until_ms) - reply.start_ms for reply in replies[first:last])


def continues(
    turn: Segment, onset_ms: float, replies: Sequence[ReplySpan], pause_ms: float = TURN_PAUSE_MS
) -> bool:
    # Only since the last words: an early reply that has been talked over is no longer in the way.
    sounded = sounded_ms(replies, turn.end_ms, onset_ms)
    return onset_ms - turn.end_ms < (TURN_PAUSE_MS if sounded else pause_ms) and sounded < SOUNDED_MS


def find_sounds(
    segments: Sequence[Segment], replies: Sequence[ReplySpan], pause_ms: float = TURN_PAUSE_MS
) -> list[CallerSound]:
    sounds: list[CallerSound] = []
    for segment in segments:
        last = sounds[-1] if sounds else None
        if last and last.backchannel:
            joins = segment.start_ms - last.speech.end_ms < _OUTLAST_MS
        else:
            joins = bool(last and continues(last.speech, segment.start_ms, replies, pause_ms))
            joins = joins and not _paused_for(segment, _playing(replies, segment.start_ms))
        if last and joins:
            sounds.pop()
            text = f"{last.speech.text} {segment.text}".strip()
            segment = replace(last.speech, end_ms=max(segment.end_ms, last.speech.end_ms), text=text)
        reply = _playing(replies, segment.start_ms)
        short = segment.end_ms - segment.start_ms <= BACKCHANNEL_MS
        outlasted = reply is not None and reply.end_ms > segment.end_ms + _OUTLAST_MS
        sounds.append(CallerSound(segment, _paused_for(segment, reply) or (short and outlasted)))
    return sounds


def _playing(replies: Sequence[ReplySpan], at_ms: float) -> ReplySpan | None:
    index = bisect_left(replies, at_ms, key=lambda reply: reply.start_ms) - 1
    return replies[index] if index >= 0 and at_ms < replies[index].end_ms else None


def _paused_for(segment: Segment, reply: ReplySpan | None) -> bool:
    """Whether the reply waited for this sound to end, and went on."""
    return reply is not None and any(start < segment.end_ms <= end for start, end in reply.pauses)
