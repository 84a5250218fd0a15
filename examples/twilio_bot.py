"""A stock Pipecat bot for Twilio Media Streams. It imports nothing of Turnscope's.

pip install 'pipecat-ai[websocket]' uvicorn
turnscope serve --port 8000      # its services, in another terminal; or set OPENAI_BASE_URL
turnscope watch --call auto -- python examples/twilio_bot.py

Its TTS needs a compatible server, such as `turnscope serve`, since OpenAI has deprecated its speech route.
"""

import os
from collections.abc import Callable, Sequence

import uvicorn
from fastapi import FastAPI, WebSocket
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.observers.base_observer import BaseObserver
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.runner.utils import parse_telephony_websocket
from pipecat.serializers.base_serializer import FrameSerializer
from pipecat.serializers.twilio import TwilioFrameSerializer
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.openai.stt import OpenAISTTService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.transports.websocket.fastapi import FastAPIWebsocketParams, FastAPIWebsocketTransport
from pipecat.workers.runner import WorkerRunner

API = {
    "base_url": os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"),
    "api_key": os.environ.get("OPENAI_API_KEY", "none"),
}
PROMPT = "You are a cheerful receptionist. Answer the caller in one or two short sentences."


async def talk(
    socket: WebSocket,
    serializer: FrameSerializer,
    rate: int,
    observers: Sequence[BaseObserver] = (),
    context: LLMContext | None = None,
) -> None:
    transport = FastAPIWebsocketTransport(
        socket, FastAPIWebsocketParams(audio_in_enabled=True, audio_out_enabled=True, serializer=serializer)
    )
    aggregators = LLMContextAggregatorPair(
        context or LLMContext(), user_params=LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer())
    )
    pipeline = Pipeline(
        [
            transport.input(),
            OpenAISTTService(**API, settings=OpenAISTTService.Settings(model="gpt-transcribe")),
            aggregators.user(),
            OpenAILLMService(
                **API, settings=OpenAILLMService.Settings(model="gpt-5.4-mini", system_instruction=PROMPT)
            ),
            OpenAITTSService(**API, sample_rate=24_000),
            transport.output(),
            aggregators.assistant(),
        ]
    )
    params = PipelineParams(audio_in_sample_rate=rate, audio_out_sample_rate=rate)
    worker = PipelineWorker(pipeline, params=params, observers=list(observers))

    @transport.event_handler("on_client_disconnected")
    async def hang_up(*_: object) -> None:
        await worker.cancel()

    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    await runner.run()


async def twilio_serializer(socket: WebSocket) -> TwilioFrameSerializer:
    await socket.accept()
    _, call = await parse_telephony_websocket(socket)
    # With credentials, Pipecat would also end the call through Twilio's API.
    return TwilioFrameSerializer(
        call["stream_id"], params=TwilioFrameSerializer.InputParams(auto_hang_up=False)
    )


def make_app(observers: Callable[[], Sequence[BaseObserver]] = list) -> FastAPI:
    app = FastAPI()

    @app.websocket("/ws")
    async def answer(socket: WebSocket) -> None:
        await talk(socket, await twilio_serializer(socket), 8000, observers())

    return app


def serve(app: FastAPI) -> None:
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", "7860")), log_level="warning")


if __name__ == "__main__":
    serve(make_app())
