"""Which of a Pipecat bot's services is at work, what it has used, and how it has failed."""

from collections.abc import Iterator
from typing import Any

from . import events
from .class_names import names_of
from .link import without_secrets

_KINDS: dict[str, events.Service] = {"STTService": "stt", "LLMService": "llm", "TTSService": "tts"}
# A frame that crosses from a bridged worker has the bridge for its source, so it carries its maker.
_MAKER = "_turnscope_maker"
_ERROR_KINDS: dict[str, events.ErrorKind] = {
    **dict.fromkeys(("authentication", "authorization", "invalid_request", "rate_limit", "quota"), "refused"),
    "connectivity": "unreachable",
}


def _kind(processor: Any) -> events.Service | None:
    return next((kind for base, kind in _KINDS.items() if base in names_of(processor)), None)


class Services:
    """A switcher holds several of a kind, and the one that last did any work is the one in use."""

    def __init__(self) -> None:
        self._in_use: dict[str, tuple[Any, events.ServiceSeen]] = {}
        self._speech_to_speech: set[Any] = set()

    def meet(self, at_ms: float, processor: Any) -> Iterator[events.ServiceSeen]:
        # Older versions do not say which services are speech to speech, but their names do.
        if any(word in type(processor).__name__ for word in ("Realtime", "Live", "Sonic")):
            self._speech_to_speech.add(processor)
        if _kind(processor) not in self._in_use:
            yield from self._use(at_ms, processor)

    def speaks(self, at_ms: float, service: Any) -> Iterator[events.ServiceSeen]:
        self._speech_to_speech.add(service)
        yield from self._use(at_ms, service)

    def made(self, at_ms: float, source: Any, frame: Any) -> Iterator[events.ServiceSeen]:
        if _kind(source):
            setattr(frame, _MAKER, source)
        yield from self._use(at_ms, getattr(frame, _MAKER, source))

    def failed(self, at_ms: float, source: Any, frame: Any) -> Iterator[events.TapEvent]:
        processor, error = frame.processor or source, frame.exception
        if call := _tool_call_that_raised(error):
            yield tool_failed(at_ms, call.tool_call_id, f"{type(error).__name__}: {error}")
            return
        kind = _kind(processor)
        if kind in self._in_use and self._in_use[kind][0] is not processor:
            return
        if kind or error or "AIService" in names_of(processor):
            category = getattr(getattr(frame, "category", None), "value", "")
            how = _ERROR_KINDS.get(category) or events.error_kind(error) if kind else "exception"
            cause = frame.error if kind else f"{type(processor).__name__}: {frame.error}"
            yield events.ServiceFailed(at_ms, without_secrets(cause), kind or "agent", how)

    def _use(self, at_ms: float, service: Any) -> Iterator[events.ServiceSeen]:
        if not (kind := _kind(service)):
            return
        model = getattr(getattr(service, "_settings", None), "model", None)
        described = (
            "model" if kind == "llm" and service in self._speech_to_speech else kind,
            type(service).__name__,
            model if isinstance(model, str) else None,
            events.host_of(service),
        )
        before, self._in_use[kind] = self._in_use.get(kind), (service, events.ServiceSeen(0, *described))
        if before != self._in_use[kind]:
            yield events.ServiceSeen(at_ms, *described)


def tool_failed(at_ms: float, key: str, error: str) -> events.WorkEnded:
    return events.WorkEnded(at_ms, "tool", key, reply_follows=True, error=without_secrets(error))


def _tool_call_that_raised(error: BaseException | None) -> Any:
    """Pipecat reports a tool's exception as the LLM service's, and only its traceback says otherwise."""
    caught = error.__traceback__.tb_frame if error and error.__traceback__ else None
    return (
        caught.f_locals.get("runner_item")
        if caught and caught.f_code.co_name == "_run_function_call"
        else None
    )


def billed(at_ms: float, source: Any, frame: Any) -> Iterator[events.Billed]:
    for metric in frame.data:
        if type(metric).__name__ == "STTUsageMetricsData":
            yield events.Billed(at_ms, streamed_s=metric.value.audio_seconds)
        elif type(metric).__name__ == "LLMUsageMetricsData":
            used, read = metric.value, metric.value.prompt_tokens
            # These two vendors count cached input apart from the rest.
            if names_of(source) & {"AnthropicLLMService", "AWSBedrockLLMService"}:
                read += (used.cache_read_input_tokens or 0) + (used.cache_creation_input_tokens or 0)
            yield events.Billed(at_ms, 0, read, used.completion_tokens, used.cache_read_input_tokens)
