"""How the agent judged the caller's silences, and what it cost the caller when it was wrong."""

from collections.abc import Sequence

from turnscope.instrumentation.marks.kinds import (
    Audible,
    CallerSpeech,
    Cancel,
    Done,
    Judgement,
    Mark,
    Pause,
    Release,
    Resume,
    Silence,
    SpeechStart,
    every,
)
from turnscope.instrumentation.records.attempts import Attempt
from turnscope.instrumentation.records.turn_record import CallerPause, Decision


def decisions_of(attempts: Sequence[Attempt]) -> list[Decision]:
    return [
        Decision(
            attempt=attempt.number,
            start_ms=attempt.start_ms,
            end_ms=attempt.at(Release) or attempt.at(Done) or judgement.at_ms,
            ended_turn=attempt.at(Release) is not None,
            **judgement.model_dump(include={"wait_ms", "reason", "score", "evidence", "cue"}),
        )
        for attempt in attempts
        if (judgement := attempt.first(Judgement))
    ]


def pauses_of(
    attempts: Sequence[Attempt], caller: CallerSpeech, listening: Sequence[Mark]
) -> list[CallerPause]:
    resumed = [mark.at_ms for mark in every(listening, SpeechStart)]
    found = []
    for attempt in attempts:
        start_ms, cancel_ms = attempt.at(Silence), attempt.at(Cancel)
        if start_ms is None or cancel_ms is None or attempt.at(Audible) is not None:
            continue
        # A watched bot's attempt stays open while the caller goes on.
        end_ms = min([cancel_ms, *(ms for ms in resumed if ms > start_ms)])
        if caller.onset_ms < start_ms < caller.end_ms:
            found.append(CallerPause(start_ms=start_ms, end_ms=end_ms))
    return found


def talked_over_ms(attempts: Sequence[Attempt], caller: CallerSpeech) -> float | None:
    """How long early replies sounded inside the caller's turn. It is None if the end of one is unknown."""
    total_ms = 0.0
    for reply in attempts:
        start_ms = reply.at(Audible)
        if start_ms is None or start_ms >= caller.end_ms:
            continue
        if reply.last_audible_ms is None:
            return None
        start_ms, end_ms = max(start_ms, caller.onset_ms), min(reply.last_audible_ms, caller.end_ms)
        total_ms += max(end_ms - start_ms, 0)
        # A pause that was never lifted is where the reply's last sound is.
        for pause, resume in zip(reply.every(Pause), reply.every(Resume), strict=False):
            total_ms -= max(min(resume.at_ms, end_ms) - max(pause.at_ms, start_ms), 0)
    return round(total_ms, 2)
