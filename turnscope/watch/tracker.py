"""Following a bot's attempts at a reply, from a tap's events."""

import itertools
import math

from turnscope.core.failure import Failure, Party
from turnscope.core.secrets import brief
from turnscope.instrumentation.marks import kinds
from turnscope.instrumentation.marks.kinds import MarkSink
from turnscope.instrumentation.stereo_recorder import StereoRecorder
from turnscope.watch.attempt import WatchedAttempt, WatchedOperation
from turnscope.watch.reply_audio import REPORTING_MS, duration_ms
from turnscope.watch.taps import events

# A reply is over after this long with nothing running. One that has more to say is given longer.
_IDLE_MS, _GIVE_UP_MS = 1000, 15_000
# Audio that was on its way to the transport can still sound this long after an interruption.
_STRAGGLE_MS = 200


class Tracker:
    """Turns events into marks. An attempt is `_pending` from the caller's silence, then the `_reply`."""

    def __init__(self, sink: MarkSink, stereo: StereoRecorder, framework: str) -> None:
        self._sink = sink
        self._stereo = stereo
        self._framework = framework
        self._numbers = itertools.count(1)
        self._pending: WatchedAttempt | None = None
        self._reply: WatchedAttempt | None = None
        self._interrupted: WatchedAttempt | None = None
        self._released: WatchedAttempt | None = None
        self._words: list[str] = []
        self._words_ms = self._streamed_s = 0.0
        self._generator: Party = "llm"
        self._in_turn = self._speaking = False
        # Pipecat's transport fills its last chunk with silence. LiveKit adds none.
        self._chunk_ms = 40.0 if framework == "Pipecat" else None

    def see(self, at_ms: float, event: events.TapEvent) -> None:
        self._settle(at_ms)
        match event:
            case events.ServiceSeen(service="model"):
                self._generator = "model"
            case events.VadStarted():
                self._in_turn = True
                self._sink(kinds.SpeechStart(at_ms=at_ms))
            case events.VadStopped():
                self._on_silence(at_ms)
            case events.Transcribed():
                self._on_words(at_ms, event)
            case events.TurnEnded():
                self._release(at_ms)
            case events.TurnExplained() if self._released and (release := self._released.release):
                setting_ms = None if event.setting_s is None else round(event.setting_s * 1000, 2)
                self._released.release = release.replace(
                    reason=event.reason, setting=event.setting, setting_ms=setting_ms
                )
                self._released = None
            case events.WorkStarted():
                self._on_start(at_ms, event)
            case events.WorkOutput():
                self._on_output(at_ms, event)
            case events.WorkEnded():
                self._on_end(at_ms, event)
            case events.Synthesized():
                self._on_synthesized(at_ms, event.duration_ms)
            case events.GuessDropped() if self._guess:
                self._close_reply(at_ms, cut=True)
            case events.Interrupted():
                self._interrupt(at_ms)
            case events.ServiceFailed() if failed := self._reply or self._pending:
                party = self._generator if event.service == "llm" else event.service
                failed.failure, failed.active_ms = Failure(party, "unknown", brief(event.error)), at_ms
            case events.Billed():
                self._count(event)
            case events.LatencyReported() if reply := self._interrupted or self._reply:
                reply.recorder.write(
                    kinds.FrameworkLatency(
                        at_ms=at_ms, framework=self._framework, latency_ms=round(event.latency_ms, 2)
                    )
                )
            case _:
                self._play(at_ms, event)

    def advance(self, now_ms: float, over: bool) -> None:
        self._settle(math.inf if over else now_ms)
        if (pending := self._pending) and (over or now_ms - pending.active_ms > _GIVE_UP_MS):
            self._drop_pending(pending.active_ms if over else now_ms, cut=False)
        if reply := self._reply:
            reply.play_until(now_ms)
            if over and reply.sound:
                reply.sound.cut(now_ms)
            expects_more = (reply.awaits_model or not reply.sound) and not reply.failure
            idle_ms = now_ms - max(reply.active_ms, reply.sound.end_ms if reply.sound else 0)
            idle = not (self._speaking or reply.busy(now_ms))
            if over or (idle and idle_ms > (_GIVE_UP_MS if expects_more else _IDLE_MS)):
                self._close_reply(now_ms if over else now_ms - idle_ms, cut=False)

    @property
    def replying(self) -> bool:
        return self._reply is not None

    @property
    def _guess(self) -> WatchedAttempt | None:
        """The reply, if it was begun before the turn's end and is still waiting for that."""
        reply = self._reply
        return reply if reply and reply.speculative and not (reply.release or reply.sound) else None

    def _new_attempt(self, at_ms: float) -> WatchedAttempt:
        return WatchedAttempt(next(self._numbers), self._sink, at_ms)

    def _on_silence(self, at_ms: float) -> None:
        # Words that a service failed on are lost, however the turn goes on.
        failure = self._pending.failure if self._pending else None
        self._drop_pending(at_ms, cut=True)
        if (guess := self._guess) and guess.silence_ms is None:
            # A service that ends turns eagerly can be ahead of the VAD.
            guess.hear_silence(at_ms)
            return
        if guess:
            self._close_reply(at_ms, cut=True)
        self._pending = self._new_attempt(at_ms)
        self._pending.failure = failure
        self._pending.hear_silence(at_ms)

    def _on_words(self, at_ms: float, words: events.Transcribed) -> None:
        if not words.final:
            self._sink(kinds.PartialTranscript(at_ms=at_ms, text=words.text))
        elif self._generator == "model" and self._reply and not self._pending:
            self._reply.recorder.end(kinds.SttEnd(at_ms=at_ms, status="ok", text=words.text.strip()))
        elif words.text.strip():
            self._words, self._words_ms = [*self._words, words.text.strip()], at_ms

    def _release(self, at_ms: float) -> None:
        self._in_turn, reply = False, self._reply
        attempt = self._pending or (reply if reply and not (reply.release or reply.sound) else None)
        if attempt is None:
            attempt = self._pending = self._new_attempt(at_ms)
            if self._generator == "model":
                attempt.hear_silence(at_ms)
        attempt.release, attempt.active_ms, self._released = kinds.Release(at_ms=at_ms), at_ms, attempt
        if self._generator == "model":
            self._start(at_ms, "model")
        elif attempt is reply:
            self._end_transcript(attempt, at_ms)

    def _end_transcript(self, attempt: WatchedAttempt, at_ms: float) -> None:
        if attempt.has_transcript:
            self._words = []
            return
        words, self._words = self._words, []
        if words:
            # A guess was made from words that came sooner than the final ones.
            end = kinds.SttEnd(
                at_ms=max(min(self._words_ms, attempt.guessed_ms), attempt.silence_ms or 0),
                status="ok",
                text=" ".join(words),
            )
        elif attempt.silence_ms is not None and self._generator == "llm":
            end = kinds.SttEnd(at_ms=at_ms, status="cancelled")
        else:
            return
        attempt.recorder.end(end.replace(streamed_s=round(self._streamed_s, 3)) if self._streamed_s else end)
        attempt.has_transcript, self._streamed_s = True, 0.0

    def _drop_pending(self, at_ms: float, cut: bool) -> None:
        pending, self._pending = self._pending, None
        if pending:
            self._end_transcript(pending, at_ms)
            pending.close(at_ms, cut and not pending.failure)

    def _close_reply(self, at_ms: float, cut: bool) -> None:
        reply, self._reply = self._reply, None
        if reply:
            if reply.silence_ms is not None and not reply.has_transcript:
                self._end_transcript(reply, at_ms)
            reply.close(at_ms, cut)

    def _replying(self, at_ms: float, answers: bool = False) -> WatchedAttempt:
        """The attempt that is replying. A bot that speaks unasked, as to greet, gets a new one."""
        self._settle(math.inf)
        reply, pending = self._reply, self._pending
        if pending and (reply is None or (answers and (pending.release or not reply.awaits_model))):
            self._close_reply(at_ms, cut=bool(reply and not reply.sound and not reply.failure))
            reply, self._pending = pending, None
            if self._words or pending.release or not answers:
                self._end_transcript(pending, at_ms)
        reply = self._reply = reply or self._new_attempt(at_ms)
        reply.active_ms = max(reply.active_ms, at_ms)
        return reply

    def _on_start(self, at_ms: float, work: events.WorkStarted) -> None:
        if work.service == "llm":
            self._start(at_ms, self._generator, work.key)
        elif work.service == "tool":
            self._replying(at_ms).start(at_ms, "tool", work.key, work.name)
        elif self._generator == "llm" and not (reply := self._replying(at_ms)).running("tts", work.key):
            reply.start(at_ms, "tts", work.key)

    def _start(self, at_ms: float, service: str, key: str = "") -> None:
        reply = self._reply
        if (
            service == "llm"
            and self._in_turn
            and reply
            and reply.sound
            and not (reply.awaits_model or self._pending)
        ):
            # A guess at the turn that is being spoken over this reply.
            self._pending = self._new_attempt(at_ms)
        reply = self._replying(at_ms, answers=True)
        if not reply.running(service, key):
            if service == "llm" and self._in_turn and not (reply.work or reply.release):
                reply.guessed_ms = at_ms
            reply.start(at_ms, service, key)
            reply.awaits_model = False

    def _running(self, service: str, key: str) -> WatchedOperation | None:
        return (
            self._reply.running(self._generator if service == "llm" else service, key)
            if self._reply
            else None
        )

    def _on_output(self, at_ms: float, output: events.WorkOutput) -> None:
        reply, work = self._reply, self._running(output.service, output.key)
        if reply and output.service == "tts":
            for last in reply.of("tts")[-1:]:
                last.text += f" {output.text.strip()}"
        elif reply and work:
            work.text, work.chunks, work.last_token_ms = (
                work.text + output.text,
                work.chunks + 1,
                round(at_ms, 2),
            )
            if work.service == "llm" and work.chunks == 1:
                reply.recorder.write(kinds.LlmToken(at_ms=at_ms))
            if work.service == "llm" and not work.has_output and any(map(str.isalnum, output.text)):
                work.has_output = True
                reply.recorder.write(kinds.LlmText(at_ms=at_ms))

    def _on_end(self, at_ms: float, end: events.WorkEnded) -> None:
        reply, work = self._reply, self._running(end.service, end.key)
        if reply and end.service == "tts" and self._chunk_ms:
            reply.fed_ms = math.ceil(round(reply.fed_ms / self._chunk_ms, 3)) * self._chunk_ms
        if not (reply and work):
            return
        work.end_ms, work.cancelled, reply.active_ms = at_ms, end.cancelled, at_ms
        if end.reply_follows:
            reply.awaits_model = reply.follows_tool = True
        elif end.cancelled and end.service != "tool" and not reply.sound and not self._guess:
            self._interrupt(at_ms)

    def _on_synthesized(self, at_ms: float, length_ms: float) -> None:
        service = "tts" if self._generator == "llm" else "model"
        if service == "model" and self._pending and self._pending.silence_ms is not None:
            # The model has answered before the bot took the turn for over.
            self._start(self._pending.silence_ms, "model")
        if (reply := self._reply) is None:
            return
        reply.active_ms, reply.failure, work = at_ms, None, reply.running(service)
        if (work and not work.has_output) or not reply.fed_ms:
            reply.first_fed_ms = reply.first_fed_ms or at_ms
            kind = kinds.TtsAudio if service == "tts" else kinds.ModelAudio
            reply.recorder.write(kind(at_ms=at_ms, chunk=max(len(reply.of("tts")) - 1, 0)))
            if reply.follows_tool and not reply.awaits_model and reply.answer_from_ms is None:
                reply.answer_from_ms = reply.fed_ms
        if work:
            work.has_output = True
        reply.fed_ms += length_ms

    def _play(self, at_ms: float, event: events.TapEvent) -> None:
        reply = self._interrupted or self._reply
        if isinstance(event, events.PlaybackStarted):
            self._speaking = True
            (self._interrupted or self._replying(at_ms)).sound_from(self._stereo, at_ms)
        elif isinstance(event, events.PlaybackStopped):
            self._speaking = False
            if spoken := self._reply:
                # Some services never say that they have stopped.
                for work in (*spoken.of("tts"), *spoken.of("model")):
                    if work.end_ms is None and work.has_output:
                        work.end_ms = spoken.active_ms
        elif isinstance(event, events.PlaybackHeld) and reply and (sound := reply.sound):
            if event.paused and not sound.paused and (self._speaking or sound.end_ms > at_ms):
                sound.pause(at_ms)
                reply.play_until(at_ms)
                reply.recorder.write(kinds.Pause(at_ms=at_ms))
            elif sound.paused and not event.paused:
                sound.resume(at_ms)
                reply.recorder.write(kinds.Resume(at_ms=at_ms))
        elif isinstance(event, events.AgentAudio) and self._speaking and reply:
            if not reply.sound and reply.first_fed_ms is not None:
                # After stragglers the transport thinks that the bot is still speaking, so it does not say so.
                reply.sound_from(self._stereo, max(reply.first_fed_ms, at_ms - REPORTING_MS))
            if reply.sound:
                self._chunk_ms = self._chunk_ms and (duration_ms(event) or self._chunk_ms)
                reply.sound.add(at_ms, event)

    def _interrupt(self, at_ms: float) -> None:
        """Cuts the reply, if there is one. Pipecat interrupts whenever the caller starts."""
        if reply := self._reply:
            unfinished = self._speaking or reply.busy(at_ms) or reply.awaits_model or reply.sound is None
            if unfinished and not reply.failure and not self._guess:
                self._interrupted, self._reply, reply.active_ms = reply, None, at_ms
            else:
                self._close_reply(at_ms, cut=self._guess is not None)
        if self._interrupted and self._interrupted.sound:
            self._interrupted.sound.cut(at_ms)
        self._speaking = False

    def _settle(self, now_ms: float) -> None:
        if (reply := self._interrupted) and now_ms > reply.active_ms + _STRAGGLE_MS:
            self._interrupted = None
            reply.close(reply.active_ms, cut=True)

    def _count(self, billed: events.Billed) -> None:
        self._streamed_s += billed.streamed_s
        if billed.input_tokens is not None and self._reply:
            for work in self._reply.of(self._generator)[-1:]:
                work.input_tokens, work.output_tokens = billed.input_tokens, billed.output_tokens
                work.cached_tokens = billed.cached_tokens
