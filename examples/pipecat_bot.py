"""A stock Pipecat bot with a greeting and a 400 ms tool. It needs nothing of Turnscope's.

python -m venv bot && bot/bin/pip install 'pipecat-ai[websocket]'
turnscope serve --port 8000      # its services, in another terminal; or set OPENAI_BASE_URL
turnscope watch --call auto -- bot/bin/python examples/pipecat_bot.py

Its TTS needs a compatible server, such as `turnscope serve`, since OpenAI has deprecated its speech route.
"""

import asyncio
import os

from pipecat.adapters.llm.schemas.tools_schema import ToolsSchema
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames.frames import TTSSpeakFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.serializers.protobuf import ProtobufFrameSerializer
from pipecat.services.llm_service import FunctionCallParams
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.openai.stt import OpenAISTTService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.transports.websocket.server import (
    SingleClientWebsocketServerParams,
    SingleClientWebsocketServerTransport,
)
from pipecat.workers.runner import WorkerRunner

API = {
    "base_url": os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"),
    "api_key": os.environ.get("OPENAI_API_KEY", "none"),
}
PROMPT = "You take bookings for a restaurant. Answer in one short sentence."


async def find_table(params: FunctionCallParams) -> None:
    """Finds the next free table."""
    await asyncio.sleep(0.4)
    await params.result_callback({"free_at": "19:30"})


async def main() -> None:
    transport = SingleClientWebsocketServerTransport(
        SingleClientWebsocketServerParams(
            audio_in_enabled=True, audio_out_enabled=True, serializer=ProtobufFrameSerializer()
        ),
        host="127.0.0.1",
        port=int(os.environ.get("PORT", "8765")),
    )
    stt = OpenAISTTService(**API, settings=OpenAISTTService.Settings(model="gpt-transcribe"))
    llm = OpenAILLMService(
        **API, settings=OpenAILLMService.Settings(model="gpt-5.4-mini", system_instruction=PROMPT)
    )
    llm.register_direct_function(find_table)
    user, assistant = LLMContextAggregatorPair(
        LLMContext(tools=ToolsSchema([find_table])),
        user_params=LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer()),
    )
    worker = PipelineWorker(
        Pipeline([transport.input(), stt, user, llm, OpenAITTSService(**API), transport.output(), assistant]),
        params=PipelineParams(enable_metrics=True, enable_usage_metrics=True),
    )

    @transport.event_handler("on_client_connected")
    async def greet(*_: object) -> None:
        await worker.queue_frame(TTSSpeakFrame("Hello, how can I help?"))

    runner = WorkerRunner(handle_sigterm=True)
    await runner.add_workers(worker)
    await runner.run()


if __name__ == "__main__":
    asyncio.run(main())
