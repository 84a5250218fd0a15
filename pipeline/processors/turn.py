"""Who has the floor: when to answer, when to give way, and what the conversation remembers."""

import asyncio
import copy
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from pipecat.frames import frames
from pipecat.frames.frames import Frame
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.frame_processor import FrameDirection

from turnscope.core.audio_format import SAMPLES_PER_MS, to_audio
from turnscope.instrumentation.marks.kinds import Kind, new_request_id
from turnscope.pipeline import frames as ours
from turnscope.pipeline.direct_processor import DirectProcessor
from turnscope.pipeline.frames import tag, tag_of
from turnscope.pipeline.playout import Playout
from turnscope.pipeline.providers.interfaces import Transcript
from turnscope.pipeline.settings import AgentSettings
from turnscope.pipeline.turns import end_of_turn
from turnscope.pipeline.turns.backchannels import is_backchannel
from turnscope.pipeline.turns.history import History
from turnscope.pipeline.turns.smart_turn import SMART_TURN_SAMPLES, SmartTurn

UPSTREAM = FrameDirection.UPSTREAM

# "Yes" over the last words of a question is its answer, not a backchannel.
_LAST_WORDS_MS = 400
# Speech rejoins the last question if it resumes this soon, and the reply has sounded for less than this.
_REJOIN_PAUSE_MS, _REJOIN_SOUNDED_MS = 1500, 500


@dataclass
class _Utterance:
    number: int
    request_id: str
    # It continues the question that the playing reply answered too soon.
    rejoins: bool = False


@dataclass
class _Attempt:
    number: int
    utterance: _Utterance
    transcribed: asyncio.Event = field(default_factory=asyncio.Event)
    transcript: str = ""
    asked: bool = False
    failed: bool = False
    backchannel: bool = False
    read_ahead: bool = False


class TurnTaker(DirectProcessor):
    """Each silence opens an attempt. It is `_pending` until the turn is decided, then it is the `_reply`."""

    def __init__(
        self,
        settings: AgentSettings,
        playout: Playout,
        smart_turn: SmartTurn | None,
        prepared: Mapping[str, bytes],
    ) -> None:
        super().__init__()
        self._settings = settings
        self._playout = playout
        self._smart_turn = smart_turn
        self._prepared = prepared
        self._history = History(settings.llm.system_prompt, settings.llm.history_turns)
        self._numbers = itertools.count(1)
        self._utterance = _Utterance(0, "")
        self._pending: _Attempt | None = None
        self._reply: _Attempt | None = None
        self._paused = False
        self._decision: asyncio.Task[None] | None = None
        self._recent = bytearray()
        self._audio_ms = self._talked_ms = self._speech_start_ms = self._speech_end_ms = 0.0
        self._voiced = False

    async def handle(self, frame: Frame, direction: FrameDirection) -> None:
        if isinstance(frame, frames.InputAudioRawFrame):
            await self._on_audio(frame.audio)
        elif isinstance(frame, frames.VADUserStartedSpeakingFrame):
            await self._on_speech()
        elif isinstance(frame, ours.SilenceHintFrame):
            self._voiced = False
            # Half of "mm-hm" can be mistaken for a word, so a sound over the agent is heard out.
            if not self._paused:
                await self._open_attempt()
        elif isinstance(frame, ours.SpeechResumedFrame):
            self._voiced = True
            await self._withdraw()
        elif isinstance(frame, frames.VADUserStoppedSpeakingFrame):
            await self._on_silence()
        elif isinstance(frame, frames.InterimTranscriptionFrame):
            await self._on_partial(frame.text)
        elif isinstance(frame, frames.TranscriptionFrame):
            await self._on_transcript(frame)
        elif isinstance(frame, frames.BotStoppedSpeakingFrame):
            await self._on_reply_end(frame)
        elif isinstance(frame, frames.LLMMessagesUpdateFrame):
            self._history.clear()
            await self._read_ahead()

    async def _on_audio(self, pcm: bytes) -> None:
        if not self._audio_ms and (greeting := self._settings.greeting.text):
            self._utterance = _Utterance(0, new_request_id())
            self._reply = _Attempt(next(self._numbers), self._utterance)
            await self._push(
                ours.PreparedFrame(greeting, self._prepared[greeting], filler=False), self._reply
            )
        self._audio_ms += len(pcm) / 2 / SAMPLES_PER_MS
        self._recent += pcm
        del self._recent[: -SMART_TURN_SAMPLES * 2]
        if self._voiced:
            self._talked_ms += len(pcm) / 2 / SAMPLES_PER_MS
        if self._paused and self._talked_ms >= self._settings.barge_in.commit_ms:
            await self._interrupt()
        elif self._reply and not self._reply.read_ahead:
            await self._read_past(self._reply)

    async def _read_past(self, reply: _Attempt) -> None:
        """While a finished reply plays, the cores are idle: the LLM can read the history that will follow."""
        text = self._playout.whole_text(reply.number)
        if text and (self._playout.heard(reply.number).sounded_ms or 0) >= _REJOIN_SOUNDED_MS:
            reply.read_ahead = True
            history = copy.deepcopy(self._history)
            history.add(reply.transcript, text)
            await self.push_frame(ours.ReadAheadFrame(history.messages("")))

    async def _on_speech(self) -> None:
        onset_ms = self._audio_ms - self._settings.vad.start_ms
        self._voiced = True
        sounded_ms = self._playout.heard(self._reply.number).sounded_ms if self._reply else None
        if self._reply and sounded_ms is None:
            # Nothing has been heard yet, so the decision can be taken back.
            self._pending, self._reply = self._reply, None
        if self._pending:
            await self._withdraw()
        else:
            rejoins = (
                self._settings.turn.rejoin
                and sounded_ms is not None
                and sounded_ms < _REJOIN_SOUNDED_MS
                and onset_ms - self._speech_end_ms < _REJOIN_PAUSE_MS
            )
            request_id = self._reply.utterance.request_id if self._reply and rejoins else new_request_id()
            self._utterance = _Utterance(self._utterance.number + 1, request_id, rejoins)
            self._speech_start_ms, self._talked_ms = onset_ms, self._settings.vad.start_ms
        listen = ours.ListenFrame(self._utterance.number)
        await self.push_frame(tag(listen, None, self._utterance.request_id), UPSTREAM)
        if self._reply and not self._settings.barge_in.pause:
            await self._interrupt()
        elif self._reply and not self._paused:
            self._paused = True
            await self._push(ours.PauseFrame(), self._reply, Kind.PAUSE)

    async def _on_silence(self) -> None:
        self._voiced = False
        self._speech_end_ms = self._audio_ms - self._settings.vad.stop_ms
        silent_since = asyncio.get_running_loop().time() - self._settings.vad.stop_ms / 1000
        attempt = self._pending or await self._open_attempt()
        self._decision = self.spawn(self._decide(attempt, silent_since))

    async def _on_partial(self, text: str) -> None:
        if not self._reply:
            await self._read_ahead(text)

    async def _on_transcript(self, frame: frames.TranscriptionFrame) -> None:
        attempt = self._pending
        if attempt is None or attempt.number != tag_of(frame).attempt:
            return
        attempt.transcript, attempt.failed = frame.text, tag_of(frame).data["status"] != "ok"
        attempt.transcribed.set()
        if self._paused and self._reply:
            ending = self._playout.whole_text(self._reply.number) is not None
            answers = frame.text and ending and self._playout.queued_ms(self._reply.number) < _LAST_WORDS_MS
            if (
                is_backchannel(cast(Transcript, frame.result), self._settings.barge_in.backchannels)
                and not answers
            ):
                attempt.backchannel = True
                return
            await self._interrupt()
        if self._settings.turn.speculate:
            await self._ask(attempt)

    async def _on_reply_end(self, frame: Frame) -> None:
        reply = self._reply
        if reply and reply.number == tag_of(frame).attempt:
            self._reply, self._paused = None, False
            self._history.add(reply.transcript, tag_of(frame).data["text"])
            await self._done(reply, "played")
            await self._read_ahead()

    async def _open_attempt(self) -> _Attempt:
        attempt = self._pending = _Attempt(next(self._numbers), self._utterance)
        details = {"utterance": attempt.utterance.number, "speculative": self._settings.turn.speculate}
        await self._push(
            ours.TranscribeFrame(over_reply=self._paused), attempt, Kind.SILENCE, UPSTREAM, **details
        )
        return attempt

    async def _decide(self, attempt: _Attempt, silent_since: float) -> None:
        turn = self._settings.turn
        spoken_ms = self._audio_ms - self._speech_start_ms
        pcm = bytes(self._recent[-round(spoken_ms + 500) * SAMPLES_PER_MS * 2 :])
        await attempt.transcribed.wait()
        loop = asyncio.get_running_loop()
        if attempt.backchannel:
            # "Yes" is often only the first word of an interruption, so the reply waits for more.
            await asyncio.sleep(silent_since + self._settings.barge_in.resume_ms / 1000 - loop.time())
            await self._resume(attempt)
            return
        verdict = end_of_turn.judge_words(
            attempt.transcript, turn, self._settings.stt.language in ("en", "auto")
        )
        if verdict is None and self._smart_turn and attempt.transcript:
            verdict = end_of_turn.judge_sound(await self._smart_turn.completeness(to_audio(pcm)), turn)
        verdict = verdict or end_of_turn.TurnDecision(turn.silence_ms, "silence")
        wait_s = silent_since + verdict.silence_ms / 1000 - loop.time()
        if wait_s > 0:
            await asyncio.sleep(wait_s)
        if attempt is not self._pending:
            return
        self._pending = None
        if not attempt.transcript:
            await self._done(attempt, "failed" if attempt.failed else "empty")
            return
        self._reply = attempt
        await self._push(frames.UserStoppedSpeakingFrame(), attempt, reason=verdict.reason)
        await self._ask(attempt)
        if (filler := self._settings.filler).after_ms is not None:
            await asyncio.sleep(silent_since + filler.after_ms / 1000 - loop.time())
            if attempt is self._reply:
                await self._push(
                    ours.PreparedFrame(filler.text, self._prepared[filler.text], filler=True), attempt
                )

    async def _ask(self, attempt: _Attempt) -> None:
        if attempt.transcript and not attempt.asked:
            attempt.asked = True
            messages: list[Any] = self._history.messages(attempt.transcript)
            await self._push(frames.LLMContextFrame(LLMContext(messages)), attempt)

    async def _read_ahead(self, partial: str = "") -> None:
        if not (self._pending and self._pending.asked):
            await self.push_frame(ours.ReadAheadFrame(self._history.messages(partial)))

    async def _withdraw(self) -> None:
        """The caller went on. The attempt leaves nothing behind: the next one hears the whole utterance."""
        attempt, self._pending = self._pending, None
        self.abandon(self._decision)
        if attempt:
            await self._cancel(attempt, "withdrawn")

    async def _resume(self, backchannel: _Attempt) -> None:
        if backchannel is not self._pending:
            return
        self._pending, self._paused = None, False
        if self._reply:
            await self._push(ours.ResumeFrame(), self._reply, Kind.RESUME)
        await self._done(backchannel, "backchannel")

    async def _interrupt(self) -> None:
        reply, self._reply, self._paused = self._reply, None, False
        if reply:
            heard = self._playout.heard(reply.number).text
            self._history.add(reply.transcript, "" if self._utterance.rejoins else heard)
            await self._cancel(reply, "interrupted")
            await self._read_ahead()

    async def _cancel(self, attempt: _Attempt, status: str) -> None:
        await self._push(frames.InterruptionFrame(), attempt, Kind.CANCEL)
        await self._push(frames.InterruptionFrame(), attempt, None, UPSTREAM)
        await self._done(attempt, status)

    async def _done(self, attempt: _Attempt, status: str) -> None:
        await self._push(ours.AttemptDoneFrame(), attempt, Kind.DONE, status=status)

    async def _push(
        self,
        frame: Frame,
        attempt: _Attempt,
        kind: Kind | None = None,
        direction: FrameDirection = FrameDirection.DOWNSTREAM,
        **data: object,
    ) -> None:
        await self.push_frame(
            tag(frame, attempt.number, attempt.utterance.request_id, kind, **data), direction
        )
