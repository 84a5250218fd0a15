"""Stock Pipecat, with its own services and defaults, on the same line as our pipeline."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from pathlib import Path

from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames import frames
from pipecat.observers.base_observer import BaseObserver, FramePushed
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.piper.tts import PiperTTSService
from pipecat.services.stt_service import STTService
from pipecat.services.whisper.stt import WhisperSTTService
from pipecat.transports.base_input import BaseInputTransport
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

import turnscope
from turnscope.config.settings import Settings
from turnscope.core.audio_format import RATE
from turnscope.instrumentation.marks.kinds import Audible, CallEnd, Done, Mark, Silence, SoundEnd, SttEnd
from turnscope.instrumentation.marks.recorder import AttemptRecorder
from turnscope.pipeline.providers.local.models import ct2, piper_voices
from turnscope.pipeline.transports.base import Transport

PARAMS = TransportParams(audio_in_enabled=True, audio_out_enabled=True)
WRITE_AHEAD_MS = 60
REPLY_FOLLOWS_MS = 1500


class Microphone(BaseInputTransport):
    async def start(self, frame: frames.StartFrame) -> None:
        await super().start(frame)
        await self.set_transport_ready(frame)


class Speaker(BaseOutputTransport):
    """Pipecat's output transport, writing to the same simulated speaker that ours does."""

    def __init__(self, transport: Transport, numbers: Callable[[], int]) -> None:
        super().__init__(PARAMS)
        self._transport = transport
        self._numbers = numbers
        self._reply: int | None = None

    async def start(self, frame: frames.StartFrame) -> None:
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame: frames.OutputAudioRawFrame) -> bool:
        playout = self._transport.playout
        self._transport.catch_up()
        if self._reply is None:
            self._reply = self._numbers()
            playout.open(self._reply, None)
            playout.update(self._reply, released=True)
        playout.add(self._reply, frame.audio)
        await asyncio.sleep(max(playout.queued_ms(self._reply) - WRITE_AHEAD_MS, 0) / 1000)
        return True

    async def process_frame(self, frame: frames.Frame, direction: FrameDirection) -> None:
        if isinstance(frame, frames.InterruptionFrame):
            self._end_reply(cancelled=True)
        await super().process_frame(frame, direction)

    async def push_frame(
        self, frame: frames.Frame, direction: FrameDirection = FrameDirection.DOWNSTREAM
    ) -> None:
        if isinstance(frame, frames.BotStoppedSpeakingFrame):
            self._end_reply(complete=True)
        await super().push_frame(frame, direction)

    def _end_reply(self, **how: bool) -> None:
        self._transport.catch_up()
        self._transport.playout.update(self._reply, **how)
        self._reply = None


class Awaited(STTService):
    """The caller waits for this STT, so that one turn's backlog does not slow the next."""

    transport: Transport

    async def run_stt(self, audio: bytes) -> AsyncGenerator[frames.Frame]:
        self.transport.on_mark(Audible(at_ms=-1))
        async for frame in super().run_stt(audio):
            yield frame
        self.transport.on_mark(
            SoundEnd(
                at_ms=self.transport.clock.now_ms() + REPLY_FOLLOWS_MS, status="cancelled", last_audible_ms=0
            )
        )


class OwnWhisper(Awaited, WhisperSTTService):
    pass


class ShortWhisper(Awaited, turnscope.WhisperSTTService):
    pass


class LastExchanges(FrameProcessor):
    def __init__(self, count: int) -> None:
        super().__init__()
        self._count = count

    async def process_frame(self, frame: frames.Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.LLMContextFrame):
            messages = frame.context.get_messages()
            answers = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
            if len(answers) > self._count:
                frame.context.set_messages(messages[answers[-self._count - 1] + 1 :])
        await self.push_frame(frame, direction)


class Transcripts(BaseObserver):
    def __init__(self, on_text: Callable[[str], None]) -> None:
        super().__init__(observe_every_push=False)
        self._on_text = on_text

    async def on_push_frame(self, data: FramePushed) -> None:
        if isinstance(data.frame, frames.TranscriptionFrame):
            self._on_text(data.frame.text.strip())


async def run_stock_call(
    settings: Settings, llm_url: str, transport: Transport, scratch: Path, our_whisper: bool = False
) -> None:
    numbers = itertools.count(1).__next__

    def emit(mark: Mark) -> None:
        transport.sink.mark(mark)
        transport.on_mark(mark)

    def note_transcript(text: str) -> None:
        number, now_ms = numbers(), transport.clock.now_ms()
        recorder = AttemptRecorder(emit, number)
        recorder.start(Silence(at_ms=now_ms, utterance=number))
        recorder.end(SttEnd(at_ms=now_ms, status="ok", text=text))
        recorder.write(Done(at_ms=now_ms))

    for file in piper_voices.download(settings.tts.model):
        (scratch / file.name).unlink(missing_ok=True)
        (scratch / file.name).symlink_to(file)
    context = LLMContext()
    aggregators = LLMContextAggregatorPair(
        context, user_params=LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer())
    )
    microphone = Microphone(PARAMS)
    if our_whisper:
        whisper = ShortWhisper(model=settings.stt.model)
    else:
        whisper = OwnWhisper(settings=OwnWhisper.Settings(model=str(ct2.whisper_folder(settings.stt.model))))
    whisper.transport = transport
    llm_settings = OpenAILLMService.Settings(
        model=settings.llm.model,
        max_tokens=settings.llm.max_tokens,
        system_instruction=settings.llm.system_prompt,
    )
    pipeline = Pipeline(
        [
            microphone,
            whisper,
            aggregators.user(),
            LastExchanges(settings.llm.history_turns),
            OpenAILLMService(api_key="none", base_url=llm_url, settings=llm_settings),
            PiperTTSService(
                download_dir=scratch, settings=PiperTTSService.Settings(voice=settings.tts.model)
            ),
            Speaker(transport, numbers),
            aggregators.assistant(),
        ]
    )
    params = PipelineParams(audio_out_sample_rate=RATE)
    worker = PipelineWorker(pipeline, params=params, observers=[Transcripts(note_transcript)])
    started = asyncio.Event()
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    await started.wait()
    async with aclosing(transport.frames()) as heard:
        async for frame in heard:
            transport.stereo.add_caller(frame.pcm)
            await microphone.push_audio_frame(frames.InputAudioRawFrame(frame.pcm.tobytes(), RATE, 1))
            for mark in transport.playout.take_marks():
                emit(mark)
                if isinstance(mark, SoundEnd):
                    emit(Done(at_ms=mark.at_ms, attempt=mark.attempt, status="played"))
    transport.hang_up()
    transport.sink.mark(CallEnd(at_ms=transport.stereo.length_ms))
    await worker.cancel()
    await running
