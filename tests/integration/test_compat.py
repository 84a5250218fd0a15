"""Each private name that we rely on, against the installed library."""

import numpy as np
import onnxruntime
from aiohttp import ClientSession, web
from aiohttp.test_utils import TestServer
from aioice import Connection
from aiortc import RTCConfiguration, RTCPeerConnection
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import Histogram
from pipecat.audio.turn.smart_turn.local_smart_turn_v3 import LocalSmartTurnAnalyzerV3
from pipecat.services.anthropic.llm import AnthropicLLMService
from pipecat.services.cartesia.tts import CartesiaTTSService
from pipecat.services.openai.llm import OpenAILLMService

from turnscope.core import compat


def test_smart_turn_gives_a_probability():
    analyzer = LocalSmartTurnAnalyzerV3(sample_rate=16_000)
    assert 0 < compat.smart_turn_probability(analyzer, np.zeros(16_000, np.float32)) < 1


def test_a_websocket_service_has_the_switch_for_reconnecting():
    service = CartesiaTTSService(api_key="none")
    before = dict(vars(service))
    compat.stop_reconnecting(service)
    assert [
        (before.get(name), value) for name, value in vars(service).items() if before.get(name) is not value
    ] == [(True, False)]


def test_a_services_client_and_model_are_found():
    service = OpenAILLMService(api_key="none", settings=OpenAILLMService.Settings(model="m"))
    assert (compat.sdk_client(service).max_retries > 0, compat.service_model(service)) == (True, "m")


async def test_anthropics_events_are_seen():
    async def stream():
        yield "event"

    async def create():
        return stream()

    service, seen = AnthropicLLMService(api_key="none"), []
    compat.on_stream_event(service, seen.append)
    assert [event async for event in await service._create_message_stream(create, {})] == seen == ["event"]


async def test_a_websockets_headers_are_found():
    async def answer(request):
        response = web.WebSocketResponse()
        response.headers["X-Request-Id"] = "theirs"
        await response.prepare(request)
        return response

    app = web.Application()
    app.router.add_get("/", answer)
    async with (
        TestServer(app, host="127.0.0.1") as server,
        ClientSession() as client,
        client.ws_connect(server.make_url("/")) as socket,
    ):
        assert compat.handshake_headers(socket)["X-Request-Id"] == "theirs"


def test_whispers_languages_are_listed():
    assert {"en", "zh", "ur"} <= set(compat.whisper_languages())


def test_both_copies_of_silero_load():
    assert [one.name for one in onnxruntime.InferenceSession(compat.batched_silero_path()).get_inputs()] == [
        "input",
        "h",
        "c",
    ]
    assert compat.streaming_silero()(np.zeros(512, np.float32), 16_000).item() < 0.5


async def test_an_aiortc_receiver_takes_another_jitter_buffer():
    peer, buffer = RTCPeerConnection(RTCConfiguration(iceServers=[])), object()
    receiver = peer.addTransceiver("audio").receiver
    before = set(vars(receiver))
    compat.set_jitter_buffer(receiver, buffer)
    assert (set(vars(receiver)), buffer in vars(receiver).values()) == (before, True)
    await peer.close()


async def test_an_aiortc_transports_ice_connection_is_found():
    peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
    transport = peer.addTransceiver("audio").sender.transport.transport
    assert isinstance(compat.ice_connection(transport), Connection)
    await peer.close()


def test_an_otlp_exporters_temporality_is_found(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta")
    temporality, _ = compat.metric_preferences(OTLPMetricExporter())
    assert temporality[Histogram].name == "DELTA"
