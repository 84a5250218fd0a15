"""Following a bot's attempts at a reply, from a tap's events. No clock and no I/O."""

import itertools
import math
from enum import Enum, auto

from turnscope.core.failure import Failure, Party
from turnscope.core.secrets import brief
from turnscope.instrumentation.marks import kinds
from turnscope.instrumentation.marks.kinds import MarkSink
from turnscope.instrumentation.stereo_recorder import StereoRecorder
from turnscope.watch.attempt import HeardTurn, WatchedAttempt
from turnscope.watch.reply_audio import REPORTING_MS, duration_ms
from turnscope.watch.reply_work import WatchedOperation
from turnscope.watch.taps import events

# A reply is over after this long with nothing running. One that has more to say is given longer.
_IDLE_MS, _GIVE_UP_MS = 1000, 15_000
# Audio that was on its way to the transport can still sound this long after an interruption.
_STRAGGLE_MS = 200


class State(Enum):
    """Where an attempt stands. It moves only down this list, and each state holds at most one."""

    # The caller is silent, and no work has begun.
    WAITING = auto()
    # Work has begun, but the turn has not ended and nothing has sounded.
    SPECULATING = auto()
    REPLYING = auto()
    # The next reply has begun, and this one still sounds.
    FINISHING = auto()
    # It was interrupted, and the last of its audio may still sound.
    STRAGGLING = auto()


class Tracker:
    """Turns events into marks."""

    def __init__(self, sink: MarkSink, stereo: StereoRecorder, framework: str) -> None:
        self._sink = sink
        self._stereo = stereo
        self._framework = framework
        self._numbers = itertools.count(1)
        self._attempts: dict[State, WatchedAttempt] = {}
        # What STT has given that no attempt has yet, and the turn that ended last.
        self._heard, self._ended = HeardTurn(), HeardTurn()
        self._services: dict[str, events.ServiceSeen] = {}
        # Each service's last error, until that service gives something again.
        self._faults: dict[Party, Failure] = {}
        self._hand_over: kinds.AppWork | None = None
        self._generator: Party = "llm"
        self._in_turn = self._speaking = False
        # Pipecat's transport fills its last chunk with silence. LiveKit adds none.
        self._chunk_ms = 40.0 if framework == "Pipecat" else None

    def see(self, at_ms: float, event: events.TapEvent) -> None:
        self._settle(at_ms)
        match event:
            case events.ServiceSeen():
                self._services[event.service] = event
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
                self._drop_speculation(at_ms)
            case events.Interrupted():
                self._interrupt(at_ms)
            case events.ServiceFailed():
                self._on_failure(at_ms, event)
            case events.Billed():
                self._count(event)
            case events.AppWorked():
                start_ms = max(at_ms - event.duration_ms, 0)
                self._sink(kinds.AppWork(at_ms=start_ms, until_ms=at_ms, cause=event.kind, name=event.name))
            case events.HandOverStarted() if self._reply:
                self._hand_over = kinds.AppWork(
                    at_ms=at_ms, until_ms=at_ms, cause="hand_over", name=event.name
                )
            case events.Doubted():
                self._sink(kinds.Doubt(at_ms=at_ms, until_ms=at_ms + 1, reason=event.reason))
            case events.LatencyReported() if reply := self._sounding:
                latency_ms = round(event.latency_ms, 2)
                reply.recorder.write(
                    kinds.FrameworkLatency(at_ms=at_ms, framework=self._framework, latency_ms=latency_ms)
                )
            case _:
                self._play(at_ms, event)

    def advance(self, now_ms: float, over: bool) -> None:
        self._settle(math.inf if over else now_ms)
        if over:
            self._end_finishing(now_ms)
        if (waiting := self._waiting) and (over or now_ms - waiting.active_ms > _GIVE_UP_MS):
            self._close(waiting, waiting.active_ms if over else now_ms, cut=False)
        for reply in filter(None, [self._first(State.REPLYING), self._first(State.SPECULATING)]):
            reply.play_until(now_ms)
            if over and reply.sound:
                reply.sound.cut(now_ms)
            expects_more = reply.work.awaits_model or self._hand_over or not reply.sound
            idle_ms = now_ms - max(reply.active_ms, reply.sound.end_ms if reply.sound else 0)
            idle = not (self._speaking or reply.busy(now_ms))
            if over or (idle and idle_ms > (_GIVE_UP_MS if expects_more else _IDLE_MS)):
                self._close(reply, now_ms if over else now_ms - idle_ms, cut=False)

    @property
    def replying(self) -> bool:
        return self._reply is not None

    @property
    def _waiting(self) -> WatchedAttempt | None:
        return self._attempts.get(State.WAITING)

    @property
    def _reply(self) -> WatchedAttempt | None:
        """The attempt that new work belongs to."""
        return self._first(State.SPECULATING, State.REPLYING)

    @property
    def _sounding(self) -> WatchedAttempt | None:
        """The attempt that the transport's audio belongs to."""
        return self._first(State.STRAGGLING, State.FINISHING, State.REPLYING)

    def _first(self, *states: State) -> WatchedAttempt | None:
        return next(filter(None, map(self._attempts.get, states)), None)

    def _new_attempt(self, at_ms: float, turn: HeardTurn | None = None) -> WatchedAttempt:
        return WatchedAttempt(next(self._numbers), self._sink, at_ms, turn or HeardTurn())

    def _move(self, attempt: WatchedAttempt, state: State | None, at_ms: float) -> WatchedAttempt:
        """Any attempt that held `state` is over. With no state, the attempt leaves the tracker."""
        if state and (before := self._attempts.get(state)) and before is not attempt:
            if state is State.REPLYING and before.sound and self._speaking:
                self._move(before, State.FINISHING, at_ms)
            else:
                self._give_way(before, at_ms)
        self._attempts = {own: one for own, one in self._attempts.items() if one is not attempt}
        if state:
            self._attempts[state] = attempt
        if state is State.REPLYING and (attempt.turn.release or attempt.turn.silence_ms is not None):
            self._give_words(attempt, at_ms)
        return attempt

    def _give_way(self, attempt: WatchedAttempt, at_ms: float) -> None:
        self._close(attempt, at_ms, cut=not attempt.sound or attempt.work.owes_answer)

    def _end_finishing(self, at_ms: float) -> None:
        if before := self._attempts.get(State.FINISHING):
            self._give_way(before, at_ms)

    def _close(self, attempt: WatchedAttempt, at_ms: float, cut: bool) -> None:
        if attempt is self._waiting:
            self._give_words(attempt, at_ms)
        failure = attempt.failure(self._faults)
        self._move(attempt, None, at_ms)
        attempt.close(at_ms, cut and not (failure and not attempt.sound), failure)
        if failure and attempt.work.operations:
            self._faults.clear()

    def _give_words(self, attempt: WatchedAttempt, at_ms: float) -> None:
        turn, heard, self._heard = attempt.turn, self._heard, HeardTurn()
        turn.words += heard.words
        turn.words_ms = heard.words_ms or turn.words_ms or at_ms
        turn.streamed_s += heard.streamed_s
        turn.stt = self._services.get("stt")

    def _on_silence(self, at_ms: float) -> None:
        if early := self._attempts.get(State.SPECULATING):
            # A request can be made before the VAD has heard the silence, and can outlive a pause.
            if early.turn.silence_ms is not None:
                self._new_attempt(at_ms, HeardTurn(early.turn.silence_ms)).close(at_ms, cut=True)
            early.turn.silence_ms = at_ms
        else:
            self._move(self._new_attempt(at_ms, HeardTurn(at_ms)), State.WAITING, at_ms)

    def _on_words(self, at_ms: float, words: events.Transcribed) -> None:
        if not words.final:
            self._sink(kinds.PartialTranscript(at_ms=at_ms, text=words.text))
        elif text := words.text.strip():
            self._faults.pop("stt", None)
            # A speech-to-speech model's transcript may come after its reply has begun.
            late = self._generator == "model" and not self._waiting
            turn = self._reply.turn if late and self._reply else self._heard
            turn.words, turn.words_ms = [*turn.words, text], at_ms

    def _release(self, at_ms: float) -> None:
        self._in_turn = False
        attempt = self._first(State.SPECULATING, State.WAITING)
        if attempt is None and (reply := self._reply) and not (reply.turn.release or reply.sound):
            attempt = reply
        if attempt is None:
            turn = HeardTurn(at_ms if self._generator == "model" else None)
            attempt = self._move(self._new_attempt(at_ms, turn), State.WAITING, at_ms)
        attempt.turn.release, attempt.active_ms, self._ended = kinds.Release(at_ms=at_ms), at_ms, attempt.turn
        if attempt is not self._waiting:
            self._move(attempt, State.REPLYING, at_ms)
        if self._generator == "model":
            self._ask(at_ms)

    def _explain(self, why: events.TurnExplained) -> None:
        turn, self._ended = self._ended, HeardTurn()
        if turn.release is None:
            return
        setting_ms = None if why.setting_s is None else round(why.setting_s * 1000, 2)
        turn.release = turn.release.replace(reason=why.reason, setting=why.setting, setting_ms=setting_ms)
        if why.confirmed_by_llm and (reply := self._reply) and reply.turn is turn and reply.speculative:
            # The reply's own first token was the verdict, so nothing was begun early.
            turn.release, reply.speculated_ms = turn.release.replace(at_ms=reply.speculated_ms), math.inf

    def _drop_speculation(self, at_ms: float) -> None:
        """The turn goes on waiting, with all that was known of it."""
        if (early := self._reply) and early.speculative and not (early.sound or early.work.of("tool")):
            if not self._waiting and (early.turn.release or early.turn.silence_ms is not None):
                turn, early.turn = early.turn, HeardTurn()
                self._move(self._new_attempt(at_ms, turn), State.WAITING, at_ms)
            self._move(early, None, at_ms).close(at_ms, cut=True)

    def _ask(self, at_ms: float, key: str = "") -> None:
        """A request to the model goes on with the reply, or begins the next."""
        if (reply := self._reply) and reply.work.running(self._generator, key) and not self._waiting:
            return
        self._drop_speculation(at_ms)
        self._settle(math.inf)
        reply, waiting = self._reply, self._waiting
        goes_on = reply and (reply.work.awaits_model or self._hand_over or not (waiting or self._in_turn))
        if reply is None or not goes_on or (waiting and waiting.turn.release):
            reply = waiting or self._new_attempt(at_ms)
            if self._in_turn and self._generator == "llm" and not reply.turn.release:
                reply.speculated_ms = at_ms
            self._move(reply, State.SPECULATING if reply.speculative else State.REPLYING, at_ms)
        reply.work.awaits_model = False
        self._begin(reply, WatchedOperation(self._generator, key, at_ms))

    def _replying(self, at_ms: float) -> WatchedAttempt:
        """The attempt that is replying. A bot that speaks unasked, as to greet, gets a new one."""
        self._settle(math.inf)
        return self._reply or self._move(self._waiting or self._new_attempt(at_ms), State.REPLYING, at_ms)

    def _begin(self, reply: WatchedAttempt, work: WatchedOperation) -> None:
        work.seen, reply.active_ms = self._services.get(work.service), max(reply.active_ms, work.start_ms)
        reply.work.operations.append(work)
        if self._hand_over and work.service != "tool" and work.start_ms > self._hand_over.at_ms:
            self._sink(self._hand_over.replace(until_ms=work.start_ms))
            self._hand_over = None

    def _on_start(self, at_ms: float, work: events.WorkStarted) -> None:
        if work.service == "llm":
            self._ask(at_ms, work.key)
        elif work.service == "tool":
            reply = self._first(State.REPLYING) or self._replying(at_ms)
            self._begin(reply, WatchedOperation("tool", work.key, at_ms, text=work.name or ""))
        elif self._generator == "llm" and not (reply := self._replying(at_ms)).work.running("tts", work.key):
            self._begin(reply, WatchedOperation("tts", work.key, at_ms))

    def _running(self, service: str, key: str | None) -> tuple[WatchedAttempt, WatchedOperation] | None:
        """A reply may still be at work while the next is begun early."""
        service = self._generator if service == "llm" else service
        open_ones = filter(None, map(self._attempts.get, (State.SPECULATING, State.REPLYING)))
        return next(((one, work) for one in open_ones if (work := one.work.running(service, key))), None)

    def _on_output(self, at_ms: float, output: events.WorkOutput) -> None:
        if output.service == "tts" and (reply := self._reply):
            for last in reply.work.of("tts", "model")[-1:]:
                # A speech-to-speech model may report its words both as written and as spoken.
                last.text += "" if last.chunks else f" {output.text.strip()}"
        elif found := self._running(output.service, output.key):
            self._faults.pop(self._generator, None)
            found[1].add_token(at_ms, output.text)

    def _on_end(self, at_ms: float, end: events.WorkEnded) -> None:
        if end.service == "tts" and self._chunk_ms and (fed := self._reply):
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
            if reply is self._first(State.SPECULATING):
                self._drop_speculation(at_ms)
            else:
                self._close(reply, at_ms, cut=True)

    def _on_synthesized(self, at_ms: float, length_ms: float) -> None:
        service: Party = "tts" if self._generator == "llm" else "model"
        if service == "model" and (waiting := self._waiting) and waiting.turn.silence_ms is not None:
            # The model has answered before the bot took the turn for over.
            self._ask(waiting.turn.silence_ms)
        self._faults.pop(service, None)
        found = self._running(service, None)
        if reply := found[0] if found else self._reply:
            if reply is self._first(State.REPLYING):
                self._end_finishing(at_ms)
            reply.active_ms = at_ms
            reply.work.add_audio(at_ms, service, length_ms)

    def _on_failure(self, at_ms: float, failed: events.ServiceFailed) -> None:
        party = self._generator if failed.service == "llm" else failed.service
        self._faults[party] = failure = Failure(party, failed.kind, brief(failed.error))
        if attempt := self._reply or self._waiting:
            attempt.active_ms = max(attempt.active_ms, at_ms)
            if work := attempt.work.current(party):
                work.failure = failure

    def _play(self, at_ms: float, event: events.TapEvent) -> None:
        if isinstance(event, events.PlaybackStarted):
            self._speaking = True
            if not self._sounding:
                self._move(self._replying(at_ms), State.REPLYING, at_ms)
        if (reply := self._sounding) is None:
            self._speaking = self._speaking and not isinstance(event, events.PlaybackStopped)
        elif isinstance(event, events.PlaybackStarted):
            reply.sound_from(self._stereo, at_ms)
        elif isinstance(event, events.PlaybackStopped):
            self._speaking = False
            reply.quiet_ms.append(at_ms)
            # Some services never say that they have stopped.
            for work in reply.work.of("tts", "model"):
                if work.end_ms is None and work.output_ms is not None:
                    work.end_ms = reply.active_ms
            self._end_finishing(at_ms)
        elif isinstance(event, events.PlaybackHeld) and (sound := reply.sound):
            if event.paused and not sound.paused and (self._speaking or sound.end_ms > at_ms):
                sound.pause(at_ms)
                reply.play_until(at_ms)
                reply.recorder.write(kinds.Pause(at_ms=at_ms))
            elif sound.paused and not event.paused:
                sound.resume(at_ms)
                reply.recorder.write(kinds.Resume(at_ms=at_ms))
        elif isinstance(event, events.AgentAudio) and self._speaking:
            if not reply.sound and reply.work.first_fed_ms is not None:
                # After stragglers the transport thinks that the bot is still speaking, so it does not say so.
                reply.sound_from(self._stereo, max(reply.work.first_fed_ms, at_ms - REPORTING_MS))
            if reply.sound:
                self._chunk_ms = self._chunk_ms and (duration_ms(event) or self._chunk_ms)
                reply.sound.add(at_ms, event)

    def _interrupt(self, at_ms: float) -> None:
        """Cuts the reply, if there is one. Pipecat interrupts whenever the caller starts."""
        if reply := self._first(State.FINISHING, State.REPLYING):
            if self._speaking or reply.busy(at_ms) or reply.work.owes_answer or reply.sound is None:
                self._move(reply, State.STRAGGLING, at_ms).active_ms = at_ms
            else:
                self._close(reply, at_ms, cut=False)
        else:
            self._drop_speculation(at_ms)
        if (cut := self._attempts.get(State.STRAGGLING)) and cut.sound:
            cut.sound.cut(at_ms)
        self._speaking = False

    def _settle(self, now_ms: float) -> None:
        if (cut := self._attempts.get(State.STRAGGLING)) and now_ms > cut.active_ms + _STRAGGLE_MS:
            self._close(cut, cut.active_ms, cut=True)

    def _count(self, billed: events.Billed) -> None:
        self._heard.streamed_s += billed.streamed_s
        if billed.input_tokens is not None and self._reply:
            for work in self._reply.work.of(self._generator)[-1:]:
                work.billed = billed
