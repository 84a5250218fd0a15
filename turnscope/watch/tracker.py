"""Following a bot's attempts at a reply, from a tap's events. No clock and no I/O."""

import math

from turnscope.core.failure import Failure, Party
from turnscope.core.secrets import brief
from turnscope.instrumentation.marks import kinds
from turnscope.instrumentation.marks.kinds import MarkSink
from turnscope.instrumentation.stereo_recorder import StereoRecorder
from turnscope.watch.attempt import HeardTurn, WatchedAttempt
from turnscope.watch.open_attempts import OpenAttempts, State
from turnscope.watch.reply_audio import REPORTING_MS, duration_ms
from turnscope.watch.reply_work import WatchedOperation
from turnscope.watch.taps import events

# A reply is over after this long with nothing running. One that has more to say is given longer.
_IDLE_MS, _GIVE_UP_MS = 1000, 15_000


class Tracker:
    """Turns events into marks."""

    def __init__(self, sink: MarkSink, stereo: StereoRecorder, framework: str) -> None:
        self._sink = sink
        self._stereo = stereo
        self._framework = framework
        self._open = OpenAttempts(sink)
        # The turn that ended last, until the bot has said why.
        self._ended = HeardTurn()
        self._hand_over: kinds.AppWork | None = None
        self._generator: Party = "llm"
        self._in_turn = False
        # Pipecat's transport fills its last chunk with silence. LiveKit adds none.
        self._chunk_ms = 40.0 if framework == "Pipecat" else None

    def see(self, at_ms: float, event: events.TapEvent) -> None:
        self._open.settle(at_ms)
        match event:
            case events.ServiceSeen():
                self._open.services[event.service] = event
                self._generator = "model" if event.service == "model" else self._generator
            case events.VadStarted():
                self._in_turn, self._hand_over = True, None
                self._sink(kinds.SpeechStart(at_ms=at_ms))
            case events.VadStopped():
                self._on_silence(at_ms)
            case events.Transcribed():
                self._on_words(at_ms, event)
            case events.TurnEnded():
                self._release(at_ms)
            case events.TurnExplained():
                self._explain(event)
            case events.WorkStarted():
                self._on_start(at_ms, event)
            case events.WorkOutput():
                self._on_output(at_ms, event)
            case events.WorkEnded():
                self._on_end(at_ms, event)
            case events.Synthesized():
                self._on_synthesized(at_ms, event.duration_ms)
            case events.SpeculationDropped():
                self._open.drop_speculation(at_ms)
            case events.Interrupted():
                self._open.interrupt(at_ms)
            case events.ServiceFailed():
                self._on_failure(at_ms, event)
            case events.Billed():
                self._count(event)
            case events.AppWorked():
                start_ms = max(at_ms - event.duration_ms, 0)
                self._sink(kinds.AppWork(at_ms=start_ms, until_ms=at_ms, cause=event.kind, name=event.name))
            case events.HandOverStarted() if self._open.reply:
                self._hand_over = kinds.AppWork(
                    at_ms=at_ms, until_ms=at_ms, cause="hand_over", name=event.name
                )
            case events.Doubted():
                self._sink(kinds.Doubt(at_ms=at_ms, until_ms=at_ms + 1, reason=event.reason))
            case events.LatencyReported() if reply := self._open.sounding:
                latency_ms = round(event.latency_ms, 2)
                reply.recorder.write(
                    kinds.FrameworkLatency(at_ms=at_ms, framework=self._framework, latency_ms=latency_ms)
                )
            case _:
                self._play(at_ms, event)

    def advance(self, now_ms: float, over: bool) -> None:
        self._open.settle(math.inf if over else now_ms)
        if over:
            self._open.end_finishing(now_ms)
        if (waiting := self._open.waiting) and (over or now_ms - waiting.active_ms > _GIVE_UP_MS):
            self._open.close(waiting, waiting.active_ms if over else now_ms, cut=False)
        for reply in filter(None, [self._open.first(State.REPLYING), self._open.first(State.SPECULATING)]):
            reply.play_until(now_ms)
            if over and reply.sound:
                reply.sound.cut(now_ms)
            expects_more = reply.work.awaits_model or self._hand_over or not reply.sound
            idle_ms = now_ms - max(reply.active_ms, reply.sound.end_ms if reply.sound else 0)
            idle = not (self._open.speaking or reply.busy(now_ms))
            if over or (idle and idle_ms > (_GIVE_UP_MS if expects_more else _IDLE_MS)):
                self._open.close(reply, now_ms if over else now_ms - idle_ms, cut=False)

    @property
    def replying(self) -> bool:
        return self._open.reply is not None

    def _on_silence(self, at_ms: float) -> None:
        if early := self._open.first(State.SPECULATING):
            # A request can be made before the VAD has heard the silence, and can outlive a pause.
            if early.turn.silence_ms is not None:
                self._open.new_attempt(at_ms, HeardTurn(early.turn.silence_ms)).close(at_ms, cut=True)
            early.turn.silence_ms = at_ms
        else:
            self._open.move(self._open.new_attempt(at_ms, HeardTurn(at_ms)), State.WAITING, at_ms)

    def _on_words(self, at_ms: float, words: events.Transcribed) -> None:
        if not words.final:
            self._sink(kinds.PartialTranscript(at_ms=at_ms, text=words.text))
        elif text := words.text.strip():
            self._open.faults.pop("stt", None)
            # A speech-to-speech model's transcript may come after its reply has begun.
            late = self._generator == "model" and not self._open.waiting
            turn = self._open.reply.turn if late and self._open.reply else self._open.heard
            turn.words, turn.words_ms = [*turn.words, text], at_ms

    def _release(self, at_ms: float) -> None:
        self._in_turn = False
        attempt = self._open.first(State.SPECULATING, State.WAITING)
        if attempt is None and (reply := self._open.reply) and not (reply.turn.release or reply.sound):
            attempt = reply
        if attempt is None:
            turn = HeardTurn(at_ms if self._generator == "model" else None)
            attempt = self._open.move(self._open.new_attempt(at_ms, turn), State.WAITING, at_ms)
        attempt.turn.release, attempt.active_ms, self._ended = kinds.Release(at_ms=at_ms), at_ms, attempt.turn
        if attempt is not self._open.waiting:
            self._open.move(attempt, State.REPLYING, at_ms)
        if self._generator == "model":
            self._ask(at_ms)

    def _explain(self, why: events.TurnExplained) -> None:
        turn, self._ended = self._ended, HeardTurn()
        if turn.release is None:
            return
        setting_ms = None if why.setting_s is None else round(why.setting_s * 1000, 2)
        turn.release = turn.release.replace(reason=why.reason, setting=why.setting, setting_ms=setting_ms)
        if why.confirmed_by_llm and (reply := self._open.reply) and reply.turn is turn and reply.speculative:
            # The reply's own first token was the verdict, so nothing was begun early.
            turn.release, reply.speculated_ms = turn.release.replace(at_ms=reply.speculated_ms), math.inf

    def _ask(self, at_ms: float, key: str = "") -> None:
        """A request to the model goes on with the reply, or begins the next."""
        if (
            (reply := self._open.reply)
            and reply.work.running(self._generator, key)
            and not self._open.waiting
        ):
            return
        self._open.drop_speculation(at_ms)
        self._open.settle(math.inf)
        reply, waiting = self._open.reply, self._open.waiting
        goes_on = reply and (reply.work.awaits_model or self._hand_over or not (waiting or self._in_turn))
        if reply is None or not goes_on or (waiting and waiting.turn.release):
            reply = waiting or self._open.new_attempt(at_ms)
            if self._in_turn and self._generator == "llm" and not reply.turn.release:
                reply.speculated_ms = at_ms
            self._open.move(reply, State.SPECULATING if reply.speculative else State.REPLYING, at_ms)
        reply.work.awaits_model = False
        self._begin(reply, WatchedOperation(self._generator, key, at_ms))

    def _replying(self, at_ms: float) -> WatchedAttempt:
        """The attempt that is replying. A bot that speaks unasked, as to greet, gets a new one."""
        self._open.settle(math.inf)
        return self._open.reply or self._open.move(
            self._open.waiting or self._open.new_attempt(at_ms), State.REPLYING, at_ms
        )

    def _begin(self, reply: WatchedAttempt, work: WatchedOperation) -> None:
        work.seen, reply.active_ms = (
            self._open.services.get(work.service),
            max(reply.active_ms, work.start_ms),
        )
        reply.work.operations.append(work)
        if self._hand_over and work.service != "tool" and work.start_ms > self._hand_over.at_ms:
            self._sink(self._hand_over.replace(until_ms=work.start_ms))
            self._hand_over = None

    def _on_start(self, at_ms: float, work: events.WorkStarted) -> None:
        if work.service == "llm":
            self._ask(at_ms, work.key)
        elif work.service == "tool":
            reply = self._open.first(State.REPLYING) or self._replying(at_ms)
            self._begin(reply, WatchedOperation("tool", work.key, at_ms, text=work.name or ""))
        elif self._generator == "llm" and not (reply := self._replying(at_ms)).work.running("tts", work.key):
            self._begin(reply, WatchedOperation("tts", work.key, at_ms))

    def _running(self, service: str, key: str | None) -> tuple[WatchedAttempt, WatchedOperation] | None:
        """A reply may still be at work while the next is begun early."""
        service = self._generator if service == "llm" else service
        open_ones = filter(None, map(self._open.first, (State.SPECULATING, State.REPLYING)))
        return next(((one, work) for one in open_ones if (work := one.work.running(service, key))), None)

    def _on_output(self, at_ms: float, output: events.WorkOutput) -> None:
        if output.service == "tts" and (reply := self._open.reply):
            for last in reply.work.of("tts", "model")[-1:]:
                # A speech-to-speech model may report its words both as written and as spoken.
                last.text += "" if last.chunks else f" {output.text.strip()}"
        elif found := self._running(output.service, output.key):
            self._open.faults.pop(self._generator, None)
            found[1].add_token(at_ms, output.text)

    def _on_end(self, at_ms: float, end: events.WorkEnded) -> None:
        if end.service == "tts" and self._chunk_ms and (fed := self._open.reply):
            fed.work.fed_ms = math.ceil(round(fed.work.fed_ms / self._chunk_ms, 3)) * self._chunk_ms
        if not (found := self._running(end.service, end.key)):
            return
        reply, work = found
        work.end_ms, work.cancelled, reply.active_ms = at_ms, end.cancelled, at_ms
        if end.error is not None:
            work.failure = Failure("tool", end.error_kind, brief(f"{work.text}: {end.error}"))
        if end.reply_follows:
            reply.work.awaits_model = True
        elif end.cancelled and end.service != "tool" and not reply.sound:
            if reply is self._open.first(State.SPECULATING):
                self._open.drop_speculation(at_ms)
            else:
                self._open.close(reply, at_ms, cut=True)

    def _on_synthesized(self, at_ms: float, length_ms: float) -> None:
        service: Party = "tts" if self._generator == "llm" else "model"
        if service == "model" and (waiting := self._open.waiting) and waiting.turn.silence_ms is not None:
            # The model has answered before the bot took the turn for over.
            self._ask(waiting.turn.silence_ms)
        self._open.faults.pop(service, None)
        found = self._running(service, None)
        if reply := found[0] if found else self._open.reply:
            if reply is self._open.first(State.REPLYING):
                self._open.end_finishing(at_ms)
            reply.active_ms = at_ms
            reply.work.add_audio(at_ms, service, length_ms)

    def _on_failure(self, at_ms: float, failed: events.ServiceFailed) -> None:
        party = self._generator if failed.service == "llm" else failed.service
        self._open.faults[party] = failure = Failure(party, failed.kind, brief(failed.error))
        if attempt := self._open.reply or self._open.waiting:
            attempt.active_ms = max(attempt.active_ms, at_ms)
            if work := attempt.work.current(party):
                work.failure = failure

    def _play(self, at_ms: float, event: events.TapEvent) -> None:
        if isinstance(event, events.PlaybackStarted):
            self._open.speaking = True
            if not self._open.sounding:
                self._open.move(self._replying(at_ms), State.REPLYING, at_ms)
        if (reply := self._open.sounding) is None:
            self._open.speaking = self._open.speaking and not isinstance(event, events.PlaybackStopped)
        elif isinstance(event, events.PlaybackStarted):
            reply.sound_from(self._stereo, at_ms)
        elif isinstance(event, events.PlaybackStopped):
            self._open.speaking = False
            reply.quiet_ms.append(at_ms)
            # Some services never say that they have stopped.
            for work in reply.work.of("tts", "model"):
                if work.end_ms is None and work.output_ms is not None:
                    work.end_ms = reply.active_ms
            self._open.end_finishing(at_ms)
        elif isinstance(event, events.PlaybackHeld) and (sound := reply.sound):
            if event.paused and not sound.paused and (self._open.speaking or sound.end_ms > at_ms):
                sound.pause(at_ms)
                reply.play_until(at_ms)
                reply.recorder.write(kinds.Pause(at_ms=at_ms))
            elif sound.paused and not event.paused:
                sound.resume(at_ms)
                reply.recorder.write(kinds.Resume(at_ms=at_ms))
        elif isinstance(event, events.AgentAudio) and self._open.speaking:
            if not reply.sound and reply.work.first_fed_ms is not None:
                # After stragglers the transport thinks that the bot is still speaking, so it does not say so.
                reply.sound_from(self._stereo, max(reply.work.first_fed_ms, at_ms - REPORTING_MS))
            if reply.sound:
                self._chunk_ms = self._chunk_ms and (duration_ms(event) or self._chunk_ms)
                reply.sound.add(at_ms, event)

    def _count(self, billed: events.Billed) -> None:
        self._open.heard.streamed_s += billed.streamed_s
        if billed.input_tokens is not None and self._open.reply:
            for work in self._open.reply.work.of(self._generator)[-1:]:
                work.billed = billed
