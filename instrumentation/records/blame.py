"""Who caused a turn to have no answer, and why."""

from collections.abc import Sequence
from dataclasses import dataclass

from turnscope.core.failure import Failure
from turnscope.instrumentation.marks.kinds import (
    Audible,
    CallerSpeech,
    Cancel,
    Done,
    LlmEnd,
    LlmText,
    LlmToken,
    Mark,
    ModelEnd,
    SpeechStart,
    SttEnd,
    TtsAudio,
    first,
)
from turnscope.instrumentation.records.attempts import Attempt
from turnscope.instrumentation.records.turn_record import PARTIES

# Someone who speaks again sooner than this has not given a service its chance.
_SERVICE_WAIT_MS = 1000
_NEVER = float("inf")


@dataclass(frozen=True)
class Cause:
    # One of PARTIES.
    party: str
    note: str | None = None


def failure_cause(failure: Failure, waited_ms: float, stalled_ms: float) -> Cause:
    """The cause of a turn that failed. `stalled_ms` is how much of the wait our own process stood still."""
    if failure.kind == "timeout" and stalled_ms > waited_ms / 2:
        return Cause("machine", "the deadline passed while Turnscope itself stood still")
    return Cause(failure.party)


def silence_cause(
    caller: CallerSpeech, attempts: Sequence[Attempt], listening: Sequence[Mark], call_ended: bool
) -> Cause:
    """The cause of a turn that got no answer, though nothing reported a failure."""
    if caller.recorded:
        return Cause("agent", "no reply followed")
    if not attempts:
        if first(listening, SpeechStart):
            return Cause("agent", "the VAD never noticed the end of the speech")
        return Cause("input" if caller.keys else "agent", "the VAD heard no speech")
    last = next((one for one in reversed(attempts) if not one.was_cut), attempts[-1])
    ending = "the call ended" if call_ended else "the caller went on"
    return (
        _finished_cause(caller, last)
        or _busy_cause(last, ending)
        or Cause("agent", f"{ending} before a reply")
    )


def _finished_cause(caller: CallerSpeech, attempt: Attempt) -> Cause | None:
    """Why an attempt that ran its course gave nothing to hear."""
    final, done = attempt.first(SttEnd), attempt.first(Done)
    written = next((end for end in attempt.every(LlmEnd) if not end.tool_calls), None)
    if final and final.status == "ok" and final.text == "":
        # Without a reference, it may have been only a noise.
        return Cause("stt" if caller.text else "input", "the transcript was empty")
    if done and done.status == "backchannel":
        return Cause("agent", "the pipeline took it for a backchannel")
    if written and written.status == "ok" and not attempt.first(LlmText):
        return Cause("llm", "the LLM's reply held nothing to say")
    if done and done.status == "played" and not attempt.first(Audible):
        voice = "model" if attempt.first(ModelEnd) else "tts" if attempt.first(TtsAudio) else "agent"
        return Cause(voice, "the reply held nothing audible")
    return None


def _busy_cause(attempt: Attempt, ending: str) -> Cause | None:
    """The service that the reply was still waiting for."""
    for operation in attempt.operations:
        service, end = operation.start.service, operation.end
        if service not in PARTIES or (service == "llm" and attempt.first(LlmText)):
            continue
        # A tool goes on after its reply is cancelled.
        given_up_ms = end.at_ms if end and end.status == "cancelled" else attempt.at(Cancel) or _NEVER
        if end is None or operation.start.at_ms + _SERVICE_WAIT_MS <= given_up_ms <= end.at_ms:
            if service == "llm" and attempt.first(LlmToken):
                return Cause(service, f"the LLM was still reasoning when {ending}")
            if service == "tts" and attempt.first(TtsAudio):
                return Cause(service, f"the TTS service had sent only silence when {ending}")
            return Cause(service, f"{PARTIES[service]} had not answered when {ending}")
    return None
