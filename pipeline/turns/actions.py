"""What the turn machine asks for."""

from dataclasses import dataclass

from turnscope.core.dialogue import Message
from turnscope.instrumentation.marks.kinds import AttemptStatus
from turnscope.pipeline.providers.interfaces import Transcript
from turnscope.pipeline.turns.end_of_turn import TurnDecision


@dataclass(frozen=True)
class Listen:
    """Keep the caller's audio. Under the same `utterance` as before, it adds to what was said."""

    utterance: int
    request_id: str


@dataclass(frozen=True)
class ReadAhead:
    """The next request to the LLM will begin like this."""

    messages: list[Message]


@dataclass(frozen=True)
class AttemptAction:
    attempt: int
    request_id: str


@dataclass(frozen=True)
class Transcribe(AttemptAction):
    """Transcribe the utterance so far. This opens the attempt."""

    utterance: int
    speculative: bool
    over_reply: bool


@dataclass(frozen=True)
class JudgeEnding(AttemptAction):
    """Ask each signal whether the turn ends with this transcript."""

    transcript: Transcript
    messages: list[Message]


@dataclass(frozen=True)
class NoteDecision(AttemptAction):
    """Record the wait that was chosen, and its evidence."""

    decision: TurnDecision


@dataclass(frozen=True)
class Ask(AttemptAction):
    messages: list[Message]


@dataclass(frozen=True)
class ReleaseReply(AttemptAction):
    """The caller's turn is over, so the attempt's audio may sound."""

    reason: str
    # The setting that set the wait, and its value.
    setting: str | None = None
    setting_ms: float | None = None


@dataclass(frozen=True)
class PlayPrepared(AttemptAction):
    """Play a greeting, which opens its attempt, or a filler."""

    text: str
    filler: bool


@dataclass(frozen=True)
class PauseReply(AttemptAction):
    pass


@dataclass(frozen=True)
class ResumeReply(AttemptAction):
    pass


@dataclass(frozen=True)
class CancelAttempt(AttemptAction):
    pass


@dataclass(frozen=True)
class EndAttempt(AttemptAction):
    status: AttemptStatus


Action = Listen | ReadAhead | AttemptAction
