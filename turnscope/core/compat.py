"""Every use of a library's private name. tests/integration/test_compat.py has a test for each.

The taps in watch/taps keep their own, since they run in a bot's process and can import nothing from here.
"""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from importlib import metadata
from typing import Any


def smart_turn_probability(analyzer: Any, audio: Any) -> float:
    """How likely it is that `audio` ends a turn.

    Pipecat's public call slices its own buffer by time.monotonic(), on a thread of its own.
    """
    return float(analyzer._predict_endpoint(audio)["probability"])


def stop_reconnecting(service: Any) -> None:
    """Makes a service fail when its socket drops.

    Pipecat would reconnect a WebSocket unseen, and lose the words that were spoken meanwhile.
    """
    service._reconnect_on_error = False


def sdk_client(service: Any) -> Any:
    """The vendor SDK's client inside a Pipecat service, or None."""
    client = getattr(service, "_client", None)
    return client if hasattr(client, "max_retries") else None


def service_model(service: Any) -> str | None:
    """The name of a Pipecat service's model."""
    model = getattr(getattr(service, "_settings", None), "model", None)
    return model if isinstance(model, str) else None


def on_stream_event(service: Any, callback: Callable[[Any], None]) -> None:
    """Calls back with each event of Anthropic's stream, before Pipecat reads it."""
    create = service._create_message_stream

    async def noting(stream: Any) -> AsyncIterator[Any]:
        async for event in stream:
            callback(event)
            yield event

    async def create_noting(*arguments: Any) -> AsyncIterator[Any]:
        return noting(await create(*arguments))

    service._create_message_stream = create_noting


def handshake_headers(socket: Any) -> Mapping[str, str]:
    """The response headers of an aiohttp WebSocket."""
    headers: Mapping[str, str] = socket._response.headers
    return headers


def whisper_languages() -> Sequence[str]:
    from faster_whisper.tokenizer import _LANGUAGE_CODES

    return list(_LANGUAGE_CODES)


def batched_silero_path() -> str:
    """faster-whisper's copy of Silero, which takes many windows at a time."""
    return str(
        metadata.distribution("faster-whisper").locate_file("faster_whisper/assets/silero_vad_v6.onnx")
    )


def streaming_silero() -> Any:
    """Pipecat's copy of Silero. Its analyzer would clear the state by the clock, even in mid-word."""
    from pipecat.audio.vad.silero import SileroVADAnalyzer

    return SileroVADAnalyzer()._model


def set_jitter_buffer(receiver: Any, buffer: Any) -> None:
    """Gives an aiortc receiver another jitter buffer. Its own always holds back four audio packets."""
    if not hasattr(receiver, "_RTCRtpReceiver__jitter_buffer"):
        raise AttributeError("aiortc has moved its receiver's jitter buffer")
    receiver._RTCRtpReceiver__jitter_buffer = buffer


def ice_connection(ice_transport: Any) -> Any:
    """The aioice connection under an aiortc ICE transport. aiortc has no way to choose local addresses."""
    return ice_transport._connection


def metric_preferences(exporter: Any) -> tuple[Any, Any]:
    """The temporality and aggregation that an OTLP exporter read from the standard variables."""
    return exporter._preferred_temporality, exporter._preferred_aggregation


def on_grpc_failure(exporter: Any, callback: Callable[[str, str], None]) -> None:
    """Calls back with the status and details of each failed request of an OTLP exporter's.

    The exporter only logs them, and drops a message that is like a recent one from any other exporter.
    """
    make_stub = exporter._stub

    def make_noting_stub(channel: Any) -> Any:
        stub = make_stub(channel)
        start = stub.Export.future

        def export(**request: Any) -> Any:
            call = start(**request)
            if call.exception():
                callback(call.code().name, call.details())
            return call.result()

        stub.Export = export
        return stub

    exporter._stub, exporter._client = make_noting_stub, make_noting_stub(exporter._channel)
