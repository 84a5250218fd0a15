"""How a run's waits compare with what callers expect, and what to change."""

from collections.abc import Sequence

from turnscope.core.phrases import counted
from turnscope.instrumentation.records.turn_record import LIMITS_MS, TurnRecord
from turnscope.instrumentation.stats.summary import Advice, Summary, judged
from turnscope.views.document import Paragraph, Section
from turnscope.views.wording import ms

# What a median means to a caller, up to each limit and then past the last.
_GRADES = (
    ("good", "quick: within 500 ms, a reply feels natural"),
    ("good", "good: within 800 ms, though over the 500 ms that feels natural"),
    ("fair", "slow: over 800 ms callers notice the wait, though it is within 1,500 ms"),
    ("bad", "too slow: over 1,500 ms, callers speak again or think that the line is dead"),
)
_ENOUGH_TURNS = 10
_MOST_CHANGES = 3
_WORTH_MAKING_MS = 10
_SERVICES = {"stt": "STT", "llm": "LLM", "tts": "TTS"}


def grade_of(median_ms: float) -> tuple[str, str]:
    """Good, fair or bad, and what that means to a caller."""
    return _GRADES[sum(round(median_ms) > limit for limit in LIMITS_MS)]


def judgement(summary: Summary) -> tuple[str, str]:
    """A grade, and the sentence for it."""
    lost = summary.standings["lost"]
    if not summary.answer_ms.n:
        return "bad", "No turn was answered." if lost else "No turn could be timed."
    kind = "simulated median" if summary.simulated else "median"
    grade, meaning = grade_of(summary.answer_ms.p50 or 0)
    what = " for the answer" if summary.filler_turns else ""
    wait = f"wait a {kind} of {ms(summary.answer_ms.p50)} ms{what}, which is {meaning}."
    if lost:
        return (
            "bad",
            f"{lost} of {counted(summary.judged_turns, 'turn')} got no answer. In the rest, callers {wait}",
        )
    return grade, f"Callers {wait}"


def _shares_sentence(records: Sequence[TurnRecord]) -> str:
    waits = [one.wait_ms for one in judged(records)]
    within = [f"{sum(wait < limit + 0.5 for wait in waits)} within {limit:,} ms" for limit in LIMITS_MS]
    return f"Answers in {counted(len(waits), 'turn')}: {', '.join(within)}."


def advice_section(records: Sequence[TurnRecord], summary: Summary) -> Section:
    if not summary.answer_ms.n:
        return Section("What to change", [])
    # A large saving is shown even where its risk ranks it last.
    largest = sorted(summary.advice, key=lambda one: -one.saving_ms)[:_MOST_CHANGES]
    best = [one for one in summary.advice if one in largest and one.saving_ms >= _WORTH_MAKING_MS]
    blocks = [Paragraph(_shares_sentence(records), "quiet")]
    blocks += [
        Paragraph(f"{n}. Save {ms(one.saving_ms)} ms. {one.change}", has_terms=True)
        for n, one in enumerate(best, 1)
    ]
    if not summary.is_split:
        blocks.append(
            Paragraph("The audio alone does not show where the wait went. The command turnscope watch does.")
        )
    elif not best:
        blocks.append(Paragraph(f"No change that Turnscope knows of would save {_WORTH_MAKING_MS} ms."))
    if idle := _useless_speed_ups(summary.advice):
        blocks.append(Paragraph(f"A faster {idle} would save nothing at the median."))
    if summary.answer_ms.n < _ENOUGH_TURNS:
        few = f"{counted(summary.answer_ms.n, 'turn')} {'is' if summary.answer_ms.n == 1 else 'are'}"
        blocks.append(Paragraph(f"{few} too few to be sure. Time at least {_ENOUGH_TURNS}.", "caveat"))
    return Section("What to change", blocks)


def _useless_speed_ups(advice: Sequence[Advice]) -> str:
    savings = {stage: [one.saving_ms for one in advice if one.stage == stage] for stage in _SERVICES}
    *others, last = [_SERVICES[stage] for stage, own in savings.items() if own and not any(own)] or [""]
    return f"{', '.join(others)} or {last}" if others else last
