"""What a reply did when the caller made a sound over it."""

from collections.abc import Sequence
from itertools import zip_longest

from turnscope.instrumentation.marks.kinds import (
    Audible,
    CallerSpeech,
    Cancel,
    LlmEnd,
    OperationEnd,
    Pause,
    Resume,
    SoundEnd,
    SpeechStart,
    TtsEnd,
)
from turnscope.instrumentation.records.attempts import Attempt, gap_ms
from turnscope.instrumentation.records.turn_record import BargeIn, Overlap, OverlapResult

# A pipeline may react after a short sound has ended, once it has the transcript. Later than this,
# something else was the cause.
_REACTION_MS = 1500.0


def measure_overlaps(
    reply: Attempt, sounds: Sequence[CallerSpeech], speech_marks: Sequence[SpeechStart]
) -> tuple[list[Overlap], BargeIn | None]:
    """The overlaps on `reply`, and the barge-in that stopped it. `sounds` are in order."""
    audible_ms, end_ms = reply.at(Audible), reply.at(SoundEnd)
    if audible_ms is None or end_ms is None:
        return [], None
    cancel_ms, last_audible_ms = reply.at(Cancel), reply.last_audible_ms or audible_ms
    # A reply that is cut or paused still had more to say; one that ran out is over at its last sound.
    until_ms = last_audible_ms if cancel_ms is None else max(end_ms, cancel_ms)
    during = [sound for sound in sounds if audible_ms <= sound.onset_ms < until_ms]
    pauses = [
        (pause.at_ms, resume.at_ms if resume else None)
        for pause, resume in zip_longest(reply.every(Pause), reply.every(Resume))
    ]
    # The command that silenced the reply for good: a pause that was never lifted, or else the cancel.
    silenced_ms = next((start for start, end in pauses if end is None), cancel_ms)

    overlaps, barge_in = [], None
    for sound, following in zip_longest(during, during[1:]):
        onset_ms, sound_end_ms = sound.onset_ms, sound.end_ms
        # A VAD can fire on a breath just before the labelled onset, so the sound's lead-in counts.
        from_ms = min(sound.at_ms, onset_ms)
        to_ms = min(sound_end_ms + _REACTION_MS, following.at_ms if following else float("inf"))
        own = [(start, end or until_ms) for start, end in pauses if from_ms <= start < to_ms]
        result: OverlapResult
        if cancel_ms is not None and silenced_ms is not None and from_ms <= silenced_ms < to_ms:
            result = "stopped"
            barge_in = _barge_in(reply, sound, from_ms, silenced_ms, speech_marks)
        elif own:
            result = "resumed"
        else:
            result = "finished" if cancel_ms is None and last_audible_ms <= sound_end_ms else "ignored"
        overlaps.append(
            Overlap(
                onset_ms=onset_ms,
                end_ms=sound_end_ms,
                expected=sound.expect,
                paused_ms=round(sum(end - start for start, end in own), 2) if own else None,
                result=result,
            )
        )
    return overlaps, barge_in


def _barge_in(
    reply: Attempt,
    sound: CallerSpeech,
    from_ms: float,
    silenced_ms: float,
    speech_marks: Sequence[SpeechStart],
) -> BargeIn:
    onset_ms, last_audible_ms = sound.onset_ms, reply.last_audible_ms or 0.0
    in_gap = last_audible_ms <= onset_ms
    stages = {}
    if not in_gap:
        noticed = [mark.at_ms for mark in speech_marks if from_ms <= mark.at_ms <= silenced_ms]
        boundaries = {"other": last_audible_ms}
        if noticed:
            boundaries = {"vad": noticed[-1], "decision": silenced_ms, "drain": last_audible_ms}
            if uplink_ms := sound.uplink_ms:
                boundaries = {"line": onset_ms + uplink_ms, **boundaries}
        position = onset_ms
        for stage, at_ms in boundaries.items():
            start, position = position, min(max(at_ms, position), last_audible_ms)
            stages[stage] = round(position - start, 2)

    def cancel_time(kind: type[OperationEnd]) -> float | None:
        ends = [mark.at_ms for mark in reply.every(kind) if mark.status == "cancelled"]
        return gap_ms(reply.at(Cancel), ends[-1] if ends else None)

    return BargeIn(
        onset_ms=onset_ms,
        stop_ms=None if in_gap else gap_ms(onset_ms, last_audible_ms),
        in_gap=in_gap,
        stages=stages,
        llm_cancel_ms=cancel_time(LlmEnd),
        tts_cancel_ms=cancel_time(TtsEnd),
    )
