"""With no script to say so, which of the caller's sounds are turns, and which are backchannels."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from turnscope.instrumentation.detection.caller_side import CallerSide
from turnscope.instrumentation.detection.sounds import PHRASE_GAP_MS
from turnscope.instrumentation.detection.speech_edges import TURN_PAUSE_MS, Segment, group_turns
from turnscope.instrumentation.marks.kinds import CallerSpeech, Edges
from turnscope.instrumentation.marks.recorder import new_request_id

# Speech continues a turn if it resumes within TURN_PAUSE_MS, and before the agent has sounded for this long.
_SOUNDED_MS = 500.0
# A caller's pause that is shorter than the agent's usual wait gave it no chance to answer, up to this.
_MAX_PAUSE_MS = 4000
# A sound no longer than this, which the agent's talk outlasts, is a backchannel.
_BACKCHANNEL_MS = 1000.0
_OUTLAST_MS = 300.0
# An agent that is back this soon had only paused.
RESUME_MS = 1100
# A VAD can fire this long before the onset that the recording shows.
_LEAD_IN_MS = 150.0


@dataclass(frozen=True)
class CallerSound:
    speech: Segment
    backchannel: bool = False

    def mark(self, edges: Edges, after_ms: float, keys: Sequence[Segment]) -> CallerSpeech:
        """This sound as a mark. `after_ms` is where the sound before it ended."""
        start_ms, end_ms = self.speech.start_ms, self.speech.end_ms
        mark = CallerSpeech(
            at_ms=min(max(start_ms - _LEAD_IN_MS, after_ms), start_ms),
            request_id=new_request_id(),
            onset_ms=start_ms,
            end_ms=end_ms,
            edges=edges,
            text=self.speech.text or None,
            backchannel=self.backchannel,
        )
        pressed = "".join(press.text for press in keys if start_ms <= press.start_ms < end_ms)
        return mark.replace(keys=pressed) if pressed else mark


@dataclass(frozen=True)
class AgentTalk:
    """The agent's side, by its own marks or by its audio. It decides what the caller's sounds are."""

    # Where it sounds, in order. A stretch that is still playing has no end.
    stretches: Sequence[Segment]
    # The silences that it came back from, having stopped for the caller.
    pauses: Sequence[Segment] = ()
    usual_wait_ms: float = 0

    def sounds_of(self, phrases: Sequence[Segment]) -> list[CallerSound]:
        sounds: list[CallerSound] = []
        for phrase in phrases:
            after_turn = sounds and not sounds[-1].backchannel and not self._paused_for(phrase)
            if after_turn and self.continues(sounds[-1].speech, phrase.start_ms):
                (phrase,) = group_turns([sounds.pop().speech, phrase], float("inf"))
            sounds.append(CallerSound(phrase, self._paused_for(phrase) or self._talks_through(phrase)))
        return sounds

    def continues(self, turn: Segment, onset_ms: float) -> bool:
        """Whether speech that starts at this time would be more of the turn."""
        # Only since the last words: an early reply that has been talked over is no longer in the way.
        since = self.stretches[self._begun_by(turn.end_ms) : self._begun_by(onset_ms)]
        since = () if self._outlasts(turn) else since
        sounded_ms = sum(min(one.end_ms, onset_ms) - one.start_ms for one in since)
        pause_ms = min(max(0 if since else self.usual_wait_ms, TURN_PAUSE_MS), _MAX_PAUSE_MS)
        return onset_ms - turn.end_ms < pause_ms and sounded_ms < _SOUNDED_MS

    def _begun_by(self, at_ms: float) -> int:
        return bisect_left(self.stretches, at_ms, key=lambda one: one.start_ms)

    def _ended_ms(self, begun_by_ms: float) -> float:
        """The end of the last stretch to have begun by then."""
        count = self._begun_by(begun_by_ms)
        return self.stretches[count - 1].end_ms if count else -float("inf")

    def _outlasts(self, sound: Segment) -> bool:
        return self._ended_ms(sound.end_ms) > sound.end_ms + _OUTLAST_MS

    def _talks_through(self, sound: Segment) -> bool:
        if sound.end_ms - sound.start_ms > _BACKCHANNEL_MS or not self._outlasts(sound):
            return False
        # An agent that came back while the caller was still talking was not answering.
        began_ms = self.stretches[self._begun_by(sound.end_ms) - 1].start_ms
        return began_ms - self._ended_ms(sound.start_ms) < RESUME_MS

    def _paused_for(self, sound: Segment) -> bool:
        """Whether the agent waited for this sound to end, and went on."""
        over_it = self._ended_ms(sound.start_ms) > sound.start_ms
        return any(
            one.start_ms < sound.end_ms <= one.end_ms and (over_it or one.start_ms <= sound.start_ms)
            for one in self.pauses
        )


def callers_phrases(side: CallerSide) -> list[Segment]:
    """Key presses count as speech does."""
    both = [*side.speech, *(replace(press, text="") for press in side.keys)]
    return group_turns(sorted(both, key=lambda one: one.start_ms), PHRASE_GAP_MS)


def waits_ms(first: Sequence[Segment], second: Sequence[Segment]) -> list[float]:
    """The silences after which `second` took over from `first`."""
    both = sorted([(one.start_ms, one.end_ms, side) for side in (0, 1) for one in (first, second)[side]])
    return [b[0] - a[1] for a, b in pairwise(both) if (a[2], b[2]) == (0, 1) and b[0] >= a[1]]


def usual_wait_ms(caller: Sequence[Segment], agent: Sequence[Segment]) -> float:
    return median(waits_ms(caller, agent) or [0])
