"""The turn processor: frames become the turn machine's events, and its actions become frames."""

import asyncio
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, cast

from pipecat.frames import frames
from pipecat.frames.frames import Frame
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.frame_processor import FrameDirection

from turnscope.core import notices
from turnscope.core.audio_format import SAMPLES_PER_MS, Audio, to_audio
from turnscope.core.dialogue import Request
from turnscope.core.failure import ServiceError
from turnscope.instrumentation.marks.kinds import (
    Cancel,
    Done,
    Judgement,
    Mark,
    Pause,
    Release,
    Resume,
    Silence,
    SttEnd,
)
from turnscope.instrumentation.marks.recorder import new_request_id
from turnscope.pipeline import frames as ours
from turnscope.pipeline.direct_processor import DirectProcessor
from turnscope.pipeline.frames import UNTIMED, tag, tag_of
from turnscope.pipeline.playout import Playback, Playout
from turnscope.pipeline.providers.interfaces import Transcript
from turnscope.pipeline.settings import AgentSettings
from turnscope.pipeline.turns import actions, events
from turnscope.pipeline.turns.analyzers import ANALYZED_SAMPLES, LEAD_IN_MS
from turnscope.pipeline.turns.hums import is_hum
from turnscope.pipeline.turns.machine import TurnMachine
from turnscope.pipeline.turns.signals import EndSignal, TurnSoFar

_POLL_S = 0.01
_PLAIN_EVENTS: dict[type[Frame], events.Event] = {
    ours.SilenceHintFrame: events.SilenceHinted(),
    ours.SpeechResumedFrame: events.SpeechResumed(),
    frames.LLMMessagesUpdateFrame: events.ContextReset(),
}


class TurnProcessor(DirectProcessor):
    def __init__(
        self,
        settings: AgentSettings,
        playout: Playout,
        signals: Sequence[EndSignal],
        prepared: Mapping[str, bytes],
    ) -> None:
        super().__init__()
        self._machine = TurnMachine(settings, new_request_id)
        self._playout = playout
        self._signals = signals
        self._scored = settings.turn.provider == "scored"
        # An analyzer would take the cores from a local LLM, and a decision is no use before there is audio.
        self._reply_goes_first = self._scored and settings.turn.speculate and settings.llm.provider == "local"
        self._broken: set[str] = set()
        self._prepared = prepared
        self._actions: deque[actions.Action] = deque()
        self._performing = False
        self._timer: asyncio.Task[None] | None = None
        self._timer_ms: float | None = None
        self._judging: asyncio.Task[None] | None = None
        self._lead_in_bytes = round(LEAD_IN_MS + settings.vad.start_ms) * SAMPLES_PER_MS * 2
        self._utterance = 0
        # The utterance's last seconds, and the same as they stood when the VAD stopped.
        self._recent = bytearray()
        self._before_silence = b""
        self._silent = asyncio.Event()

    async def handle(self, frame: Frame, direction: FrameDirection) -> None:
        if isinstance(frame, frames.InputAudioRawFrame):
            self._recent += frame.audio
            del self._recent[: -ANALYZED_SAMPLES * 2]
        elif isinstance(frame, frames.VADUserStoppedSpeakingFrame):
            self._before_silence = bytes(self._recent)
            self._silent.set()
        elif isinstance(frame, frames.VADUserStartedSpeakingFrame):
            self._silent.clear()
        if event := self._event_for(frame):
            await self._tell(event)

    def _event_for(self, frame: Frame) -> events.Event | None:
        if isinstance(frame, frames.InputAudioRawFrame):
            return events.AudioPassed(len(frame.audio) / 2 / SAMPLES_PER_MS, self._playback())
        if isinstance(frame, frames.VADUserStartedSpeakingFrame):
            return events.SpeechStarted(self._playback())
        if isinstance(frame, frames.VADUserStoppedSpeakingFrame):
            hummed = self._machine.reply is not None and is_hum(to_audio(self._before_silence))
            return events.SpeechStopped(self._playback(), hummed)
        if isinstance(frame, frames.InterimTranscriptionFrame):
            return events.PartialArrived(frame.text)
        if isinstance(frame, frames.TranscriptionFrame) and isinstance(end := tag_of(frame).mark, SttEnd):
            transcript = cast(Transcript, frame.result) if end.status == "ok" else None
            return events.TranscriptArrived(tag_of(frame).attempt, transcript, self._playback())
        if isinstance(frame, ours.PlaybackEndedFrame):
            return events.ReplyEnded(frame.ending.attempt, frame.ending.text or "")
        if isinstance(frame, ours.ToolStepsFrame):
            return events.ToolsProgressed(tag_of(frame).attempt or 0, frame.steps)
        return _PLAIN_EVENTS.get(type(frame))

    def _playback(self) -> Playback:
        reply = self._machine.reply
        return Playback() if reply is None else self._playout.playback(reply)

    async def _tell(self, event: events.Event) -> None:
        now_ms = asyncio.get_running_loop().time() * 1000
        self._actions += self._machine.handle(event, now_ms)
        if (deadline_ms := self._machine.deadline_ms) != self._timer_ms:
            self.abandon(self._timer)
            self._timer_ms = deadline_ms
            self._timer = None if deadline_ms is None else self.spawn(self._wake_after(deadline_ms - now_ms))
        # An event can come while a frame is being pushed. Its actions then wait their turn.
        if self._performing:
            return
        self._performing = True
        try:
            while self._actions:
                await self._perform(self._actions.popleft())
        finally:
            self._performing = False

    async def _wake_after(self, wait_ms: float) -> None:
        await asyncio.sleep(wait_ms / 1000)
        if self._timer is asyncio.current_task():
            self._timer = self._timer_ms = None
            await self._tell(events.TimePassed())

    async def _judge_ending(self, action: actions.JudgeEnding) -> None:
        evidence: dict[str, float] = {}

        async def spoken_audio() -> Audio:
            if self._scored:
                # The wait never depends on a slow analyzer: the other signals decide until it answers.
                await self._tell(events.EndingJudged(action.attempt, dict(evidence)))
            await self._silent.wait()
            while self._reply_goes_first and not self._playout.queued_ms(action.attempt):
                await asyncio.sleep(_POLL_S)
            return to_audio(self._before_silence)

        request = Request(action.request_id, action.attempt)
        turn = TurnSoFar(request, action.transcript, action.messages, spoken_audio)
        for signal in self._signals:
            try:
                if (probability := await signal.probability(turn)) is not None:
                    evidence[signal.name] = round(probability, 4)
            except ServiceError as error:
                if signal.name not in self._broken:
                    self._broken.add(signal.name)
                    notices.notify(f"A turn was judged without its {signal.name} signal: {error}.")
        self._judging = None
        await self._tell(events.EndingJudged(action.attempt, evidence))

    async def _perform(self, action: actions.Action) -> None:
        if isinstance(action, actions.Listen):
            if action.utterance != self._utterance:
                self._utterance = action.utterance
                del self._recent[: -self._lead_in_bytes]
            listen = tag(ours.ListenFrame(action.utterance), None, action.request_id)
            await self.push_frame(listen, FrameDirection.UPSTREAM)
        elif isinstance(action, actions.ReadAhead):
            await self.push_frame(ours.ReadAheadFrame(action.messages))
        else:
            await self._perform_for_attempt(action)

    async def _perform_for_attempt(self, action: actions.AttemptAction) -> None:
        async def push(frame: Frame, mark: Mark | None = None, upstream: bool = False) -> None:
            direction = FrameDirection.UPSTREAM if upstream else FrameDirection.DOWNSTREAM
            await self.push_frame(tag(frame, action.attempt, action.request_id, mark), direction)

        match action:
            case actions.Transcribe():
                silence = Silence(at_ms=UNTIMED, utterance=action.utterance, speculative=action.speculative)
                await push(ours.TranscribeFrame(over_reply=action.over_reply), silence, upstream=True)
            case actions.JudgeEnding():
                self._judging = self.spawn(self._judge_ending(action))
            case actions.NoteDecision(decision=decision):
                judgement = Judgement(
                    at_ms=UNTIMED,
                    wait_ms=round(decision.silence_ms, 2),
                    reason=decision.reason,
                    score=None if decision.score is None else round(decision.score, 3),
                    evidence=dict(decision.evidence),
                    cue=decision.cue.value if decision.cue else None,
                )
                await push(ours.NoteFrame(), judgement)
            case actions.Ask():
                await push(frames.LLMContextFrame(LLMContext(cast(list[Any], action.messages))))
            case actions.ReleaseReply():
                self.abandon(self._judging)
                release = Release(
                    at_ms=UNTIMED, reason=action.reason, setting=action.setting, setting_ms=action.setting_ms
                )
                await push(frames.UserStoppedSpeakingFrame(), release)
            case actions.PlayPrepared():
                await push(ours.PreparedFrame(action.text, self._prepared[action.text], action.filler))
            case actions.PauseReply():
                await push(ours.PauseFrame(), Pause(at_ms=UNTIMED))
            case actions.ResumeReply():
                await push(ours.ResumeFrame(), Resume(at_ms=UNTIMED))
            case actions.CancelAttempt():
                self.abandon(self._judging)
                await push(frames.InterruptionFrame(), Cancel(at_ms=UNTIMED))
                await push(frames.InterruptionFrame(), upstream=True)
            case actions.EndAttempt():
                await push(ours.NoteFrame(), Done(at_ms=UNTIMED, status=action.status))
