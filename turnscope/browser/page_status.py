"""A call's status as the page shows it, where words stay until the caller speaks again."""

from dataclasses import replace

from turnscope.instrumentation.call_sink import CallSink
from turnscope.instrumentation.marks import kinds
from turnscope.views.status import Moment, Status


class PageStatus(Status):
    def __init__(self, sink: CallSink, greeting: str | None) -> None:
        super().__init__(sink)
        self._greeting = greeting or ""
        self._question = ""
        # By attempt. A filler stands for its reply until the answer sounds.
        self._replies: dict[int | None, str] = {}
        self._fillers: dict[int | None, str] = {}
        # The attempt whose words are shown, whether it still sounds, and whether the caller spoke over it.
        self._shown: int | None = None
        self._audible = self._spoken_over = False

    @property
    def now(self) -> Moment:
        # Only a greeting sounds with no silence of the caller's before it.
        reply = self._fillers.get(self._shown) or self._replies.get(self._shown, self._greeting)
        return replace(super().now, caller=self._question, agent="" if self._shown is None else reply.strip())

    def mark(self, mark: kinds.Mark) -> None:
        super().mark(mark)
        match mark:
            case kinds.SpeechStart() if not self._audible:
                self._question, self._shown = "", None
            case kinds.SpeechStart():
                self._question, self._spoken_over = "", True
            case kinds.PartialTranscript() | kinds.SttEnd():
                self._question = mark.text or self._question
            case kinds.Silence():
                self._replies.setdefault(mark.attempt, "")
            case kinds.TtsStart() | kinds.ModelEnd():
                self._replies[mark.attempt] = self._replies.get(mark.attempt, "") + (mark.text or "")
            case kinds.FillerStart():
                self._fillers[mark.attempt] = mark.text or ""
            case kinds.AnswerStart():
                self._fillers.pop(mark.attempt, None)
            case kinds.Audible():
                self._shown, self._audible, self._spoken_over = mark.attempt, True, False
            case kinds.Done() if mark.attempt == self._shown:
                self._shown, self._audible = None if self._spoken_over else self._shown, False
