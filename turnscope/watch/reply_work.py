"""The requests and tool calls behind one reply of a watched bot. No clock and no I/O."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from turnscope.core.failure import Failure
from turnscope.instrumentation.marks import kinds
from turnscope.instrumentation.marks.kinds import OperationEnd, OperationStart
from turnscope.instrumentation.marks.recorder import AttemptRecorder
from turnscope.instrumentation.records.attempts import PROMPTLY_MS
from turnscope.watch.taps import events

_MARKS: dict[str, tuple[type[OperationStart], type[OperationEnd]]] = {
    "llm": (kinds.LlmStart, kinds.LlmEnd),
    "tool": (kinds.ToolStart, kinds.ToolEnd),
    "tts": (kinds.TtsStart, kinds.TtsEnd),
    "model": (kinds.ModelStart, kinds.ModelEnd),
}
_COUNTS = ("input_tokens", "cached_tokens", "output_tokens", "audio_input_tokens", "audio_output_tokens")
_SENTENCE = re.compile(r"[.!?]\s|[。！？]")


@dataclass
class WatchedOperation:
    service: str
    key: str
    start_ms: float
    # The service that did it, where that is known.
    seen: events.ServiceSeen | None = None
    # A tool's is its name.
    text: str = ""
    end_ms: float | None = None
    cancelled: bool = False
    failure: Failure | None = None
    # When it first gave something to say or to play, and when an LLM had written a whole sentence.
    output_ms: float | None = None
    sentence_ms: float | None = None
    # Where its audio starts within the reply's.
    audio_from_ms: float | None = None
    chunks: int = 0
    first_token_ms: float | None = None
    last_token_ms: float | None = None
    billed: events.Billed | None = None

    def add_token(self, at_ms: float, text: str) -> None:
        self.text, self.chunks, self.last_token_ms = self.text + text, self.chunks + 1, round(at_ms, 2)
        self.failure = None
        if self.service != "llm":
            return
        if self.chunks == 1:
            self.first_token_ms = at_ms
        if self.output_ms is None and any(map(str.isalnum, text)):
            self.output_ms = at_ms
        if self.sentence_ms is None and _SENTENCE.search(self.text):
            self.sentence_ms = at_ms

    def write(self, recorder: AttemptRecorder, piece: int, closed_ms: float, speculative: bool) -> None:
        start_kind, end_kind = _MARKS[self.service]
        start = start_kind(at_ms=self.start_ms, text=self.text if self.service == "tool" else None)
        if self.seen:
            start = start.replace(provider=self.seen.provider, model=self.seen.model)
        if self.service == "tts":
            start = start.replace(chunk=piece)
        elif self.service == "llm" and speculative and not piece:
            start = start.replace(speculative=True)
        number = recorder.start(start)
        for mark in self._progress(piece):
            recorder.write(mark)
        unfinished = self.cancelled or self.end_ms is None
        end = end_kind(
            at_ms=closed_ms if self.end_ms is None else self.end_ms,
            status="failed" if self.failure else "cancelled" if unfinished else "ok",
            failure=self.failure,
            text=self.text.strip(),
        )
        if isinstance(end, kinds.GenerationEnd):
            counts = {name: getattr(self.billed, name, None) for name in _COUNTS if hasattr(end, name)}
            end = end.replace(chunks=self.chunks, last_token_ms=self.last_token_ms, **counts)
        recorder.end(end, number)

    def _progress(self, piece: int) -> Iterator[kinds.Mark]:
        if self.service == "llm":
            steps = (self.first_token_ms, self.output_ms, self.sentence_ms)
            for kind, at_ms in zip((kinds.LlmToken, kinds.LlmText, kinds.LlmSentence), steps, strict=True):
                if at_ms is not None:
                    yield kind(at_ms=at_ms)
        elif self.output_ms is not None and self.service == "tts":
            yield kinds.TtsAudio(at_ms=self.output_ms, chunk=piece)
        elif self.output_ms is not None:
            yield kinds.ModelAudio(at_ms=self.output_ms)


class ReplyWork:
    """It is marked only when the attempt closes, since usage, retries and the answer come later."""

    def __init__(self) -> None:
        self.operations: list[WatchedOperation] = []
        # A tool has ended, and the model is to be asked again.
        self.awaits_model = False
        # How much audio has been synthesized, and when the first of it was.
        self.fed_ms = 0.0
        self.first_fed_ms: float | None = None

    def of(self, *services: str) -> list[WatchedOperation]:
        return [one for one in self.operations if one.service in services]

    def running(self, service: str, key: str | None = None) -> WatchedOperation | None:
        return next((one for one in self.of(service) if one.end_ms is None and key in (None, one.key)), None)

    def current(self, service: str) -> WatchedOperation | None:
        """The operation that is running, or the last if it gave nothing. Output can come after its end."""
        last = next((one for one in self.of(service)[-1:] if one.output_ms is None), None)
        return self.running(service) or last

    def add_audio(self, at_ms: float, service: str, length_ms: float) -> None:
        if work := self.current(service):
            work.failure = None
            if work.output_ms is None:
                work.output_ms, work.audio_from_ms = at_ms, self.fed_ms
        self.first_fed_ms = self.first_fed_ms or at_ms
        self.fed_ms += length_ms

    def forgive_retried(self) -> None:
        """An operation has not failed the reply if it was tried again, and then worked."""
        for place, one in enumerate(self.operations):
            if one.failure and any(_made_good(one, later) for later in self.operations[place + 1 :]):
                one.failure, one.cancelled = None, True

    @property
    def failure(self) -> Failure | None:
        return next((one.failure for one in self.operations if one.failure), None)

    @property
    def unanswered_tool(self) -> WatchedOperation | None:
        """A tool that is still running, unless the model went on without it."""
        asked_ms = max((one.start_ms for one in self.of("llm", "model")), default=0)
        unfinished = (one for one in self.of("tool") if one.end_ms is None or one.cancelled)
        return next((one for one in unfinished if one.start_ms >= asked_ms), None)

    @property
    def owes_answer(self) -> bool:
        """A tool was called, and the words that follow it have not come."""
        asked = self._asked_after(max((one.start_ms for one in self.of("tool")), default=math.inf))
        unfinished = any(one.end_ms is None or one.cancelled or one.failure for one in asked[-1:])
        asking = unfinished and all(one.output_ms is None for one in asked)
        return bool(self.awaits_model or self.unanswered_tool or asking)

    @property
    def answer_from_ms(self) -> float | None:
        """Where the answer to a tool starts in the reply's audio. It is endless if that was never voiced."""
        voiced = [one for one in self.of("tts", "model") if one.audio_from_ms is not None]
        for tool in reversed(self.of("tool")):
            # More may follow it, as when a new agent then greets the caller.
            if answer := next((one for one in self._asked_after(tool.start_ms) if one.output_ms), None):
                since_ms = (
                    answer.start_ms if answer.service == "model" else (answer.output_ms or 0) - PROMPTLY_MS
                )
                return next((one.audio_from_ms for one in voiced if one.start_ms >= since_ms), math.inf)
        # The bot's own code may give the answer to TTS.
        ended_ms = max((one.end_ms or math.inf for one in self.of("tool")), default=math.inf)
        return next((one.audio_from_ms for one in voiced[1:] if one.start_ms >= ended_ms - PROMPTLY_MS), None)

    def write(self, recorder: AttemptRecorder, closed_ms: float, speculative: bool) -> None:
        if (spoken := self.of("tts")) and not any(one.text for one in spoken):
            # LiveKit does not say what TTS was given, and it is billed by the character.
            spoken[-1].text = "".join(one.text for one in self.of("llm"))
        for service in _MARKS:
            for piece, one in enumerate(self.of(service)):
                one.write(recorder, piece, closed_ms, speculative)

    def _asked_after(self, at_ms: float) -> list[WatchedOperation]:
        return [one for one in self.of("llm", "model") if one.start_ms > at_ms]


def _made_good(failed: WatchedOperation, later: WatchedOperation) -> bool:
    if later.service != failed.service or later.failure:
        return False
    if failed.service == "tool":
        return later.text == failed.text and later.end_ms is not None and not later.cancelled
    return later.output_ms is not None
