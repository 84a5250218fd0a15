"""A Pipecat bot on services of its own, with Flows and a switcher. Each turn has another cause of delay."""

import asyncio
import os
import time
from pathlib import Path

import numpy as np
from pipecat.audio.filters.base_audio_filter import BaseAudioFilter
from pipecat.audio.mixers.base_audio_mixer import BaseAudioMixer
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.flows import FlowManager
from pipecat.frames import frames
from pipecat.pipeline.llm_switcher import LLMSwitcher
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.serializers.protobuf import ProtobufFrameSerializer
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.settings import STTSettings, TTSSettings
from pipecat.services.stt_service import SegmentedSTTService
from pipecat.services.tts_service import TTSService
from pipecat.transports.websocket import server
from pipecat.turns.user_stop import SpeechTimeoutUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies
from pipecat.workers.runner import WorkerRunner

TURNS = os.environ["TURNS"].split()
SPEECH = Path(os.environ["SPEECH"]).read_bytes()
now = {"turn": None, "asked": 0}


class SlowFilter(BaseAudioFilter):
    async def start(self, sample_rate): ...

    async def stop(self): ...

    async def process_frame(self, frame): ...

    async def filter(self, audio):
        if now["turn"] == "backlog" and not now["asked"]:
            await asyncio.sleep(0.035)
        return audio


class Background(BaseAudioMixer):
    async def start(self, sample_rate): ...

    async def stop(self): ...

    async def process_frame(self, frame): ...

    async def mix(self, audio):
        return (
            np.frombuffer(audio, np.int16) + np.frombuffer(SPEECH[9600:][: len(audio)], np.int16) // 2
        ).tobytes()


class Ears(SegmentedSTTService):
    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.VADUserStartedSpeakingFrame) and (now["asked"] or not now["turn"]):
            now.update(turn=TURNS.pop(0), asked=0)
        if isinstance(frame, frames.BotStartedSpeakingFrame):
            await self.push_error("the socket was lost, and will be opened again")

    async def run_stt(self, audio):
        yield frames.TranscriptionFrame("What should I see?", "", "")


class Retrieval(FrameProcessor):
    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.LLMContextFrame) and now["turn"] == "processor":
            await asyncio.sleep(0.9)
        await self.push_frame(frame, direction)


class Brain(OpenAILLMService):
    async def _process_context(self, context):
        now["asked"] += 1
        await asyncio.sleep(0.2)
        if now["turn"] == "blocked":
            time.sleep(0.9)
        tool = (
            now["turn"]
            if now["turn"] in ("move_on", "break_down", "fall_over") and now["asked"] == 1
            else None
        )
        await self.push_frame(frames.LLMTextFrame("One moment." if tool else "Here it is."))
        if tool:
            await self.run_function_calls([frames.FunctionCallFromLLM(tool, f"call-{tool}", {}, context)])


class Voice(TTSService):
    async def run_tts(self, text, context_id):
        await asyncio.sleep(0.1)
        yield frames.TTSAudioRawFrame(SPEECH, 24_000, 1, context_id=context_id)


async def main():
    line = server.SingleClientWebsocketServerParams(
        audio_in_enabled=True,
        audio_out_enabled=True,
        audio_in_filter=SlowFilter(),
        audio_out_mixer=Background(),
        serializer=ProtobufFrameSerializer(),
    )
    transport = server.SingleClientWebsocketServerTransport(line, "127.0.0.1", int(os.environ["PORT"]))
    first, second = (
        Brain(api_key="none", base_url="http://127.0.0.1:9", settings=Brain.Settings(model=model))
        for model in ("first", "second")
    )
    llm = LLMSwitcher([first, second])
    stt = Ears(settings=STTSettings(model="ears", language=None))
    voice = TTSSettings(model="voice", voice=None, language=None)
    tts = Voice(push_start_frame=True, push_stop_frames=True, sample_rate=24_000, settings=voice)
    turns = UserTurnStrategies(stop=[SpeechTimeoutUserTurnStopStrategy(user_speech_timeout=0.3)])
    listening = LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer(), user_turn_strategies=turns)
    pair = LLMContextAggregatorPair(LLMContext(), user_params=listening)
    inner = [stt, pair.user(), Retrieval(), llm, tts]
    worker = PipelineWorker(Pipeline([transport.input(), *inner, transport.output(), pair.assistant()]))

    def node(name, **more):
        task = [{"role": "developer", "content": name}]
        return {"name": name, "task_messages": task, "functions": [move_on, break_down], **more}

    async def move_on(flow_manager):
        """Goes to the next node, on the other LLM."""
        await worker.queue_frame(frames.ManuallySwitchServiceFrame(service=second))
        await asyncio.sleep(1)
        return {}, node("next")

    async def break_down(flow_manager):
        """Raises."""
        raise LookupError("no such table")

    async def fall_over(params):
        raise LookupError("no such table")

    llm.register_function("fall_over", fall_over)

    @transport.event_handler("on_client_connected")
    async def begin(*_):
        flow = FlowManager(worker=worker, llm=llm, context_aggregator=pair)
        await flow.initialize(node("start", respond_immediately=False))

    runner = WorkerRunner(handle_sigterm=True)
    await runner.add_workers(worker)
    await runner.run()


asyncio.run(main())
