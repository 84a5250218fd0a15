"""Stands between a live call and its writer, and finds the caller's turns on a thread of its own."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from turnscope.core.audio_format import Pcm, to_audio
from turnscope.instrumentation.call_sink import CallSink
from turnscope.instrumentation.detection.caller_turn_detector import CallerTurnDetector
from turnscope.instrumentation.marks.kinds import Mark


class CallerTurnSink:
    def __init__(self, sink: CallSink) -> None:
        self._sink = sink
        self._listener = CallerTurnDetector(sink.mark)
        self._thread = ThreadPoolExecutor(1, "turnscope-listener")
        self._failure: BaseException | None = None

    def start(self, epoch_ns: int) -> None:
        self._sink.start(epoch_ns)

    def mark(self, mark: Mark) -> None:
        self._submit(lambda: self._listener.mark(mark))

    def audio(self, stereo: Pcm) -> None:
        self._sink.audio(stereo)
        self._submit(lambda: self._listener.audio(to_audio(stereo[:, 0])))

    def close(self) -> None:
        self._thread.shutdown()
        if self._failure:
            raise self._failure

    def _submit(self, job: Callable[[], None]) -> None:
        self._thread.submit(job).add_done_callback(self._note_failure)

    def _note_failure(self, done: Future[None]) -> None:
        self._failure = self._failure or done.exception()
