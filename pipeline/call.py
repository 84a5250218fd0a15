"""One call: the Pipecat pipeline, joined to a line and watched by the observer."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

from pipecat.frames.frames import InputAudioRawFrame, LLMMessagesUpdateFrame
from pipecat.observers.base_observer import BaseObserver
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.transports.base_input import BaseInputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

from turnscope.core.audio_format import RATE
from turnscope.instrumentation.marks.kinds import Kind, Mark
from turnscope.instrumentation.stats.health import HealthMonitor
from turnscope.pipeline.direct_processor import Stage
from turnscope.pipeline.mark_observer import MarkObserver, PushClock
from turnscope.pipeline.processors.llm import LlmStage
from turnscope.pipeline.processors.output import OutputStage
from turnscope.pipeline.processors.speech_to_speech import RealtimeStage
from turnscope.pipeline.processors.stt import SttStage
from turnscope.pipeline.processors.tts import TtsStage
from turnscope.pipeline.processors.turn import TurnTaker
from turnscope.pipeline.processors.vad import VadStage
from turnscope.pipeline.stack import RealtimeStack, Stack
from turnscope.pipeline.transports.base import Line


async def run_call(
    stack: Stack | RealtimeStack,
    line: Line,
    stop: asyncio.Event,
    observers: Sequence[BaseObserver] = (),
    stop_is_hang_up: bool = False,
) -> None:
    """Runs until the caller hangs up or `stop` is set. Either way the marks end with CALL_END."""
    async with _stages(stack, line) as stages:
        await _run(stages, line, stop, observers, stop_is_hang_up)


@asynccontextmanager
async def _stages(shared: Stack | RealtimeStack, line: Line) -> AsyncIterator[list[Stage]]:
    if isinstance(shared, RealtimeStack):
        stage = RealtimeStage(shared, line.playout, line.catch_up)
        async with stage.connected():
            yield [stage]
        return
    async with shared.for_call() as stack:
        settings, fallback = stack.settings, stack.fallbacks.get
        # Telling a streaming service to finish at every gap between words would spoil its transcript.
        hints = settings.turn.speculate and not stack.transcriber.streams
        yield [
            VadStage(settings.vad, settings.turn.hint_ms if hints else None),
            SttStage(stack.transcriber, fallback("stt"), settings.stt, settings.vad.start_ms),
            TurnTaker(settings, line.playout, stack.smart_turn, stack.prepared),
            LlmStage(stack.responder, fallback("llm"), settings.llm),
            TtsStage(stack.voice, fallback("tts"), settings.tts, line.playout.queued_ms),
        ]


async def _run(
    stages: Sequence[Stage],
    line: Line,
    stop: asyncio.Event,
    observers: Sequence[BaseObserver],
    stop_is_hang_up: bool,
) -> None:
    ended = False

    def emit(mark: Mark) -> None:
        if not ended:
            line.sink.mark(mark)
            line.hear(mark)

    source = BaseInputTransport(TransportParams(audio_in_enabled=True), enable_direct_mode=True)
    pipeline = Pipeline([source, *stages, OutputStage(line.playout, line.catch_up, emit)])
    worker = PipelineWorker(
        pipeline,
        params=PipelineParams(audio_in_sample_rate=RATE, audio_out_sample_rate=RATE),
        clock=PushClock(),
        observers=[MarkObserver(line.clock, emit), *observers],
        enable_rtvi=False,
        enable_turn_tracking=False,
        idle_timeout_secs=None,
    )
    started = asyncio.Event()
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    health = HealthMonitor(emit)
    hung_up = False
    try:
        await started.wait()
        hung_up = await _carry_audio(line, source, health, stop) or stop_is_hang_up
    finally:
        line.playout.close(line.hang_up())
        # The observer is a pass of the loop behind.
        await asyncio.sleep(0)
        for mark in line.playout.take_marks():
            emit(mark)
        health.flush()
        emit(Mark(line.tape.length_ms, Kind.CALL_END, data={"early": not hung_up}))
        ended = True
        line.tape.finish()
        await worker.cancel()
        await running


async def _carry_audio(
    line: Line, source: BaseInputTransport, health: HealthMonitor, stop: asyncio.Event
) -> bool:
    """Returns whether it was the caller who ended the call."""
    async with aclosing(line.frames()) as frames:
        async for frame in frames:
            sent_ms = line.clock.now_ms()
            line.tape.add_caller(frame.pcm)
            if frame.starts_afresh:
                await source.push_frame(LLMMessagesUpdateFrame([]))
            pcm = frame.pcm if frame.received is None else frame.received
            await source.push_frame(InputAudioRawFrame(pcm.tobytes(), RATE, 1))
            health.frame(frame.due_ms, sent_ms, line.clock.now_ms())
            if stop.is_set():
                return False
    return True
