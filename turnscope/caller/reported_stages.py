"""A reply's words and stages, from the RTVI events that the agent sent. No clock and no I/O."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from turnscope.caller.connections.base import RtviMessage
from turnscope.instrumentation.marks.kinds import (
    CallerSpeech,
    LlmEnd,
    LlmStart,
    LlmText,
    LlmToken,
    MarkSink,
    Silence,
    SoundEnd,
    SttEnd,
    ToolEnd,
    ToolStart,
    TtsAudio,
    TtsEnd,
    TtsStart,
)
from turnscope.instrumentation.marks.recorder import AttemptRecorder

_MAX_EVENTS = 20_000
_MAX_CHARACTERS = 2000
_MAX_STT_S = 600
_SILENCE = "vad-user-stopped-speaking"
_TOOL_START, _TOOL_END = "llm-function-call-in-progress", "llm-function-call-stopped"
# After one of these, earlier work has been given up or is another turn's.
_BREAKS = ("bot-interrupted", "user-started-speaking")
_WORK = (_TOOL_START, _TOOL_END, "bot-llm-started", "bot-llm-text", "bot-tts-started")
_KEPT = (
    *_BREAKS,
    *_WORK,
    _SILENCE,
    "user-transcription",
    "bot-llm-stopped",
    "bot-tts-stopped",
    "bot-tts-text",
    "bot-started-speaking",
)
# A sentence's text is sent once its audio has been, silence at its end included.
_TEXT_LAG_MS = 1000


@dataclass(frozen=True)
class _Report:
    at_ms: float
    type: str
    # The words, or a tool's name.
    text: str
    tool_call: str


class ReportedStages:
    """RTVI's events carry no time of their own, so each is timed as it arrives."""

    def __init__(self) -> None:
        self._reports: deque[_Report] = deque(maxlen=_MAX_EVENTS)
        self._turns: deque[CallerSpeech] = deque(maxlen=4)
        self._tools: set[str] = set()
        self._worked_ms = self._replied_ms = float("-inf")

    def add(self, at_ms: float, message: RtviMessage) -> None:
        kind, data = message.type, message.data
        if kind == "metrics" and (stt_ms := _stt_processing_ms(data)):
            # A segmented STT starts its work when the VAD notices the silence.
            self._reports.append(_Report(at_ms - stt_ms, _SILENCE, "", ""))
        if kind not in _KEPT or (kind == "user-transcription" and not data.get("final")):
            return
        text = data.get("text") or data.get("function_name")
        # JSON can hold half of a surrogate pair, which no file can.
        text = text[:_MAX_CHARACTERS].encode(errors="replace").decode() if isinstance(text, str) else ""
        self._reports.append(report := _Report(at_ms, kind, text, str(data.get("tool_call_id"))))
        if kind in _WORK:
            self._worked_ms = at_ms
        if kind == _TOOL_START:
            self._tools.add(report.tool_call)
        elif kind == _TOOL_END:
            self._tools.discard(report.tool_call)
        elif kind in _BREAKS:
            self._tools.clear()

    def caller_spoke(self, sound: CallerSpeech) -> None:
        if not sound.backchannel:
            self._turns.append(sound)

    def is_working(self, now_ms: float, reply_end_ms: float, patience_ms: float) -> bool:
        """Whether more of a reply may be on its way, so that a silence is not its end."""
        return now_ms - self._worked_ms < (patience_ms if self._tools else reply_end_ms)

    def describe(self, sink: MarkSink, audible_ms: float, ending: SoundEnd) -> SoundEnd:
        """Writes the stages of the reply that `ending` closes, and gives that mark with the words heard."""
        turn_ms, spoken_ms = max(
            ((turn.at_ms, turn.end_ms) for turn in self._turns if turn.at_ms <= audible_ms), default=(0, 0)
        )
        breaks = [one.at_ms for one in self._reports if one.type in _BREAKS]
        from_ms = max(turn_ms, self._replied_ms, *(ms for ms in breaks if ms < audible_ms))
        until_ms = min(
            [
                ending.at_ms + _TEXT_LAG_MS,
                *(ms for ms in breaks if ms >= audible_ms and ending.status == "cancelled"),
                *(turn.end_ms for turn in self._turns if turn.at_ms > audible_ms),
            ]
        )
        self._replied_ms = ending.at_ms
        recorder = AttemptRecorder(sink, ending.attempt or 0, ending.request_id)
        _write_listening(
            recorder, [one for one in self._reports if turn_ms <= one.at_ms < audible_ms], spoken_ms
        )
        own = [one for one in self._reports if from_ms <= one.at_ms < until_ms]
        _write_llm(recorder, own, until_ms)
        _write_tools(recorder, own, until_ms)
        _write_tts(recorder, own, audible_ms, until_ms)
        while self._reports and self._reports[0].at_ms < turn_ms:
            self._reports.popleft()
        if words := " ".join(one.text.strip() for one in own if one.type == "bot-tts-text"):
            return ending.replace(text=words, estimated=ending.status == "cancelled")
        return ending


def _stt_processing_ms(metrics: Mapping[str, Any]) -> float | None:
    entries = metrics.get("processing")
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and "STTService" in str(entry.get("processor")):
            seconds = entry.get("value")
            return seconds * 1000 if isinstance(seconds, float) and 0 < seconds < _MAX_STT_S else None
    return None


def _write_listening(recorder: AttemptRecorder, reports: Sequence[_Report], spoken_ms: float) -> None:
    finals = [one for one in reports if one.type == "user-transcription"]
    if not finals:
        return
    # With no silence after the last word, VAD and STT cannot be told apart.
    silences = [one.at_ms for one in reports if one.type == _SILENCE and one.at_ms > spoken_ms]
    if silences:
        recorder.write(Silence(at_ms=silences[-1]))
    words = " ".join(one.text.strip() for one in finals)
    recorder.write(SttEnd(at_ms=max([finals[-1].at_ms, *silences]), status="ok", text=words))


def _spans(reports: Sequence[_Report], service: str) -> list[tuple[int, int | None]]:
    """Where each of a service's pieces of work starts among `reports`, and where it stops if it does."""
    spans: list[tuple[int, int | None]] = []
    for index, report in enumerate(reports):
        running = bool(spans) and spans[-1][1] is None
        if report.type == f"bot-{service}-started" and not running:
            spans.append((index, None))
        elif report.type == f"bot-{service}-stopped" and running:
            spans[-1] = (spans[-1][0], index)
    return spans


def _write_llm(recorder: AttemptRecorder, reports: Sequence[_Report], until_ms: float) -> None:
    for start, stop in _spans(reports, "llm"):
        recorder.write(LlmStart(at_ms=reports[start].at_ms))
        tokens = [one for one in reports[start:stop] if one.type == "bot-llm-text"]
        if tokens:
            recorder.write(LlmToken(at_ms=tokens[0].at_ms))
            recorder.write(LlmText(at_ms=tokens[0].at_ms))
        recorder.write(
            LlmEnd(
                at_ms=until_ms if stop is None else reports[stop].at_ms,
                status="cancelled" if stop is None else "ok",
                text="".join(one.text for one in tokens).strip() or None,
            )
        )


def _write_tools(recorder: AttemptRecorder, reports: Sequence[_Report], until_ms: float) -> None:
    ends = {one.tool_call: one.at_ms for one in reports if one.type == _TOOL_END}
    for call in {one.tool_call: one for one in reports if one.type == _TOOL_START}.values():
        operation = recorder.start(ToolStart(at_ms=call.at_ms, text=call.text or None))
        ended = call.tool_call in ends
        ending = ToolEnd(at_ms=ends.get(call.tool_call, until_ms), status="ok" if ended else "cancelled")
        recorder.end(ending, operation)


def _write_tts(
    recorder: AttemptRecorder, reports: Sequence[_Report], audible_ms: float, until_ms: float
) -> None:
    spoke_ms = next((one.at_ms for one in reports if one.type == "bot-started-speaking"), None)
    if spoke_ms is None:
        # Pipecat can miss the event after an interruption. Then TTS and playout cannot be told apart.
        return
    for chunk, (start, stop) in enumerate(_spans(reports, "tts")):
        recorder.write(TtsStart(at_ms=reports[start].at_ms, chunk=chunk))
        if chunk == 0:
            # Over a WebSocket the event can come just behind the audio that it announces.
            recorder.write(TtsAudio(at_ms=min(spoke_ms, audible_ms)))
        end_ms = until_ms if stop is None else reports[stop].at_ms
        recorder.write(TtsEnd(at_ms=end_ms, status="cancelled" if stop is None else "ok", chunk=chunk))
