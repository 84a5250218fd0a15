"""The frames that Pipecat lacks. Each carries its attempt and request ID in a tag."""

from dataclasses import dataclass
from typing import TypeVar

from pipecat.frames.frames import BotStoppedSpeakingFrame, Frame, SystemFrame

from turnscope.core.dialogue import Message
from turnscope.instrumentation.marks.kinds import Mark, SoundEnd


@dataclass
class SilenceHintFrame(SystemFrame):
    """The first sign that the caller may have stopped."""


@dataclass
class SpeechResumedFrame(SystemFrame):
    """The hint was wrong: it was a gap between words."""


@dataclass
class ListenFrame(SystemFrame):
    """To STT: speech has begun. Under the same `utterance` as before, it adds to what was said."""

    utterance: int


@dataclass
class TranscribeFrame(SystemFrame):
    """To STT: transcribe the utterance so far. This opens an attempt."""

    over_reply: bool = False


@dataclass
class FallbackFrame(SystemFrame):
    """The service has failed, and its fallback starts the same work again."""

    service: str


@dataclass
class PreparedFrame(SystemFrame):
    """To the playout: a greeting or a filler, synthesized before the call."""

    text: str
    pcm: bytes
    filler: bool


@dataclass
class NoteFrame(SystemFrame):
    """It carries only the mark in its tag."""


@dataclass
class ReadAheadFrame(SystemFrame):
    """To the LLM: the next request will begin like this."""

    messages: list[Message]


@dataclass
class ToolStepsFrame(SystemFrame):
    """To the turn taker: an attempt's tool calls so far, and their results."""

    steps: list[Message]


@dataclass
class PauseFrame(SystemFrame):
    pass


@dataclass
class ResumeFrame(SystemFrame):
    pass


@dataclass
class AnswerFollowsFrame(SystemFrame):
    """To the playout: the audio so far came before a tool call, and so only fills the wait."""


@dataclass
class ReplyCompleteFrame(SystemFrame):
    """To the playout: the attempt has no more audio."""


@dataclass
class PlaybackEndedFrame(BotStoppedSpeakingFrame):
    """From the playout: a reply has stopped sounding for good."""

    ending: SoundEnd


_TAG = "turnscope"
F = TypeVar("F", bound=Frame)


# The time of a mark in a tag. The observer gives it that of the frame's push.
UNTIMED = 0.0


@dataclass(frozen=True)
class Tag:
    """What Pipecat's frames lack: their request and attempt, and the mark that they stand for."""

    attempt: int | None = None
    request_id: str | None = None
    mark: Mark | None = None


def tag(frame: F, attempt: int | None, request_id: str | None, mark: Mark | None = None) -> F:
    frame.metadata[_TAG] = Tag(attempt, request_id, mark)
    return frame


_UNTAGGED = Tag()


def tag_of(frame: Frame) -> Tag:
    found: Tag = frame.metadata.get(_TAG, _UNTAGGED)
    return found
