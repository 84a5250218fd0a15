"""The frames that Pipecat lacks, and the tag in which any frame carries its attempt and its note."""

from dataclasses import dataclass

from pipecat.frames.frames import BotStoppedSpeakingFrame, Frame, SystemFrame

from turnscope.instrumentation.marks.kinds import SoundEnd


@dataclass
class NoteFrame(SystemFrame):
    """It carries only the note in its tag."""


@dataclass
class TranscribeFrame(SystemFrame):
    """To STT: transcribe the utterance so far. This opens an attempt."""

    over_reply: bool = False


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
# The time of a mark in a tag. The observer gives it that of the frame's push.
UNTIMED = 0.0


@dataclass(frozen=True)
class Tag:
    """What Pipecat's frames lack: their request and attempt, and what they stand for."""

    attempt: int | None = None
    request_id: str | None = None
    # A mark, which the observer writes, or one of the turn machine's events or actions.
    note: object = None


def tag(frame: Frame, attempt: int | None, request_id: str | None, note: object = None) -> Frame:
    frame.metadata[_TAG] = Tag(attempt, request_id, note)
    return frame


_UNTAGGED = Tag()


def tag_of(frame: Frame) -> Tag:
    found: Tag = frame.metadata.get(_TAG, _UNTAGGED)
    return found
