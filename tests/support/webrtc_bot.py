"""A bot for Pipecat's runner that greets, and takes key presses. It binds only loopback."""

import os

import aioice.ice
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames.frames import TTSSpeakFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.dtmf_aggregator import DTMFAggregator
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.runner.run import main
from pipecat.runner.utils import create_transport
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.openai.stt import OpenAISTTService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.transports.base_transport import TransportParams
from pipecat.turns.user_stop import SpeechTimeoutUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies
from pipecat.workers.runner import WorkerRunner

API = {"base_url": os.environ["OPENAI_BASE_URL"], "api_key": "none"}


async def bot(arguments):
    body = arguments.body or {}
    transport = await create_transport(
        arguments, {"webrtc": lambda: TransportParams(audio_in_enabled=True, audio_out_enabled=True)}
    )
    listening = LLMUserAggregatorParams(
        vad_analyzer=SileroVADAnalyzer(),
        user_turn_strategies=UserTurnStrategies(stop=[SpeechTimeoutUserTurnStopStrategy()]),
    )
    user, assistant = LLMContextAggregatorPair(LLMContext(), user_params=listening)
    services = [
        DTMFAggregator(),
        OpenAISTTService(**API),
        user,
        OpenAILLMService(**API),
        OpenAITTSService(**API),
    ]
    pipeline = Pipeline([transport.input(), *services, transport.output(), assistant])
    worker = PipelineWorker(pipeline, params=PipelineParams(enable_metrics=True))

    @worker.rtvi.event_handler("on_client_ready")
    async def greet(_):
        await worker.queue_frame(TTSSpeakFrame(body.get("greeting", "Hello.")))

    @transport.event_handler("on_client_disconnected")
    async def hang_up(*_):
        await worker.cancel()

    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    await runner.run()


if __name__ == "__main__":
    # aioice would bind every address but this one.
    aioice.ice.get_host_addresses = lambda **_: ["127.0.0.1"]
    main()
