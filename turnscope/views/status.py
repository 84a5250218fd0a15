"""The line that shows a live call: input level, who has the floor, and both sides' words so far."""

from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from turnscope.core.audio_format import Pcm, to_audio, window_dbfs
from turnscope.instrumentation.call_sink import CallSink
from turnscope.instrumentation.marks.kinds import (
    Audible,
    Done,
    Mark,
    PartialTranscript,
    Resume,
    Silence,
    SpeechStart,
    SttEnd,
    TtsStart,
)
from turnscope.views.text import plain

_METER = 12
_MIN_DBFS = -60
_FLOOR: dict[type[Mark], tuple[str, str]] = {
    SpeechStart: ("you", "bold cyan"),
    Silence: ("thinking", "yellow"),
    Audible: ("agent", "bold green"),
    Resume: ("agent", "bold green"),
}
_NOBODY = ("listening", "dim")


@dataclass(frozen=True)
class Moment:
    level_dbfs: float
    floor: str
    caller: str
    agent: str


class Status:
    """Passes a call's marks and audio on, and keeps only what is needed to draw it."""

    def __init__(self, sink: CallSink) -> None:
        self._sink = sink
        self._level = float(_MIN_DBFS)
        self._floor = _NOBODY
        self._words = ""
        # The latest reply's words so far, and its attempt. A guess is not shown until it sounds.
        self._reply, self._attempt, self._sounding = "", -1, False

    @property
    def now(self) -> Moment:
        return Moment(self._level, self._floor[0], self._words, self._reply.strip() if self._sounding else "")

    def start(self, epoch_ns: int) -> None:
        self._sink.start(epoch_ns)

    def mark(self, mark: Mark) -> None:
        self._sink.mark(mark)
        self._floor = _FLOOR.get(type(mark), self._floor)
        if isinstance(mark, TtsStart) and mark.attempt is not None:
            if mark.attempt != self._attempt:
                self._reply, self._attempt, self._sounding = "", mark.attempt, False
            self._reply += mark.text or ""
        elif isinstance(mark, Audible):
            self._sounding = mark.attempt == self._attempt
        elif isinstance(mark, Done) and mark.status == "withdrawn":
            self._floor = _FLOOR[SpeechStart]
        elif isinstance(mark, Done) and mark.status in ("played", "empty", "failed"):
            self._floor, self._words, self._sounding = _NOBODY, "", False
        elif isinstance(mark, PartialTranscript | SttEnd):
            self._words = mark.text or self._words

    def audio(self, stereo: Pcm) -> None:
        self._sink.audio(stereo)
        # It falls slowly enough to be read.
        self._level = max(float(window_dbfs(to_audio(stereo[:, 0]), len(stereo))[0]), self._level - 1.5)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lit = min(max(round((1 - self._level / _MIN_DBFS) * _METER), 0), _METER)
        name, style = self._floor
        line = Text.assemble(
            "mic [",
            ("|" * lit, "green"),
            " " * (_METER - lit),
            f"] {max(self._level, -99):3.0f} dB  ",
            (f"{name:<10}", style),
        )
        words = plain(self.now.agent if name == "agent" else self._words)
        yield line.append(words[max(len(words) - max(options.max_width - len(line), 0), 0) :])
