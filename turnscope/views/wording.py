"""Sentences and figures that the terminal and the HTML report share, so that they cannot disagree."""

from decimal import Decimal
from pathlib import Path

from turnscope.core.phrases import counted
from turnscope.instrumentation.records.turn_record import PARTIES, Operation, Overlap, TurnRecord
from turnscope.instrumentation.stats.intervals import Interval
from turnscope.instrumentation.stats.percentiles import Percentiles
from turnscope.instrumentation.stats.summary import Summary
from turnscope.instrumentation.telemetry.jaeger import CallSearch
from turnscope.results.manifest import Header
from turnscope.results.reader import Run

TOO_FEW = "* Too few samples to trust: p50 needs 3, p90 10, p95 20 and p99 100."
_NOTICEABLE_DEAD_AIR_MS = 1000
_MAX_NAMES = 12
_AMOUNTS = {
    "audio_s": "s of audio",
    "input_tokens": "tokens in",
    "output_tokens": "tokens out",
    "audio_input_tokens": "audio tokens in",
    "audio_output_tokens": "audio tokens out",
    "characters": "characters",
}
_LEFT_OUT = {"cut_short": "the call was ended first", "stall": "Turnscope itself stood still"}
_RESULTS = {
    "stopped": "stopped the reply",
    "resumed": "paused the reply, which then resumed",
    "ignored": "was ignored",
    "finished": "came as the reply finished",
}


def ms(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"


def figure(values: Percentiles, statistic: str, fine: bool = False) -> str:
    """One statistic, starred if it rests on too few samples. `fine` keeps small decimals."""
    value = getattr(values, statistic)
    if value is None:
        return "-"
    places = 0 if not fine or abs(value) >= 100 or float(value).is_integer() else 1 if abs(value) >= 1 else 2
    return f"{value:,.{places}f}" + ("*" if statistic in values.too_few else "")


def with_interval(interval: Interval | None, signed: bool = False) -> str:
    def shown(value: float) -> str:
        return f"{round(value):+,}" if signed and round(value) else f"{round(value):,}"

    if interval is None:
        return ""
    if interval.low is None or interval.high is None:
        return shown(interval.estimate)
    return f"{shown(interval.estimate)} ({shown(interval.low)} to {shown(interval.high)})"


def outcome_word(record: TurnRecord) -> str:
    if record.left_out:
        return "cut short" if record.left_out == "cut_short" else "stalled"
    return "closing" if record.closing else record.outcome


def title(manifest: Header, folder: Path) -> str:
    recordings = file_names(manifest) if manifest.command == "analyze" else []
    return f"Turnscope {manifest.command} · {' and '.join(recordings[:2]) or folder.resolve().name}"


def file_names(manifest: Header) -> list[str]:
    names = list(dict.fromkeys(Path(one["path"]).name for one in manifest.inputs))
    return names if len(names) <= _MAX_NAMES else [*names[:_MAX_NAMES], f"and {len(names) - _MAX_NAMES} more"]


def waits(summary: Summary) -> list[tuple[str, Percentiles]]:
    """The stages, then their total, then the wait for the answer if a filler came before it."""
    answer = [("answer", summary.answer_ms)] if summary.filler_turns else []
    return [*summary.stages.items(), ("latency", summary.latency_ms), *answer]


def overlap_sentence(record: TurnRecord, overlap: Overlap) -> str:
    after_s = (overlap.onset_ms - (record.first_audio_ms or 0)) / 1000
    sound = {"continue": "A backchannel", "interrupt": "A barge-in"}.get(overlap.expected or "", "The caller")
    sentence = f"{sound} {after_s:.1f} s in {_RESULTS[overlap.result]}"
    barge_in = record.barge_in
    if barge_in and barge_in.onset_ms == overlap.onset_ms:
        if barge_in.in_gap:
            return f"{sentence}, which was between words."
        parts = ", ".join(f"{stage} {ms(value)}" for stage, value in barge_in.stages.items())
        return f"{sentence} in {ms(barge_in.stop_ms)} ms" + (
            f" ({parts})." if len(barge_in.stages) > 1 else "."
        )
    return sentence + (f" after {ms(overlap.paused_ms)} ms." if overlap.paused_ms is not None else ".")


def _tool_call_phrase(call: Operation) -> str:
    ending = "" if call.status == "ok" else f", {call.status}"
    return f"{call.text or 'a tool'} ({ms(call.end_ms - call.start_ms)} ms{ending})"


def turn_remarks(record: TurnRecord) -> list[str]:
    remarks = [overlap_sentence(record, overlap) for overlap in record.overlaps]
    remarks[:0] = [f"The fallback took over, as {one.cause.rstrip('.')}." for one in record.fallbacks]
    if record.tool_calls:
        remarks.insert(0, f"It called {', '.join(map(_tool_call_phrase, record.tool_calls))}.")
    for reply in record.backchannel_replies:
        words = f': "{reply.text}"' if reply.text else "."
        remarks.append(
            f"The agent answered a backchannel, {reply.start_ms / 1000:.1f} s into the call{words}"
        )
    if record.filler:
        answer = (
            "no answer followed"
            if record.answer_ms is None
            else f"the answer came at {ms(record.answer_ms)} ms"
        )
        remarks.insert(0, f"The first sound was a filler, and {answer}.")
    if record.greeting:
        stop_ms = record.greeting.stop_ms
        cut = "" if stop_ms is None else f", and stopped for the caller in {ms(stop_ms)} ms"
        remarks.insert(0, f"The agent spoke first, {ms(record.greeting.start_ms)} ms into the call{cut}.")
    if record.early_replies:
        times = "once" if record.early_replies == 1 else f"{record.early_replies} times"
        over = f", for {ms(record.talked_over_ms)} ms" if record.talked_over_ms else ""
        remarks.insert(0, f"Early reply: the agent spoke {times} before the caller had finished{over}.")
    if (record.underrun_ms or 0) > 50:
        remarks.append(f"The reply ran out of audio for {ms(record.underrun_ms)} ms.")
    if (record.dead_air_ms or 0) >= _NOTICEABLE_DEAD_AIR_MS:
        remarks.append(f"The reply held {ms(record.dead_air_ms)} ms of dead air.")
    if record.keys:
        remarks.insert(0, f"The caller pressed {record.keys}.")
    # Our own agent's decisions are in the page's details, and would crowd every turn here.
    if record.decision and record.decision_setting and not record.decision_setting.startswith("turn."):
        remarks.append(f"The turn was ended by {record.decision} ({record.decision_setting}).")
    if record.framework_latency_ms is not None:
        remarks.append(f"{record.framework}'s own figure is {ms(record.framework_latency_ms)} ms.")
    if record.note:
        remarks.append(f"{record.note[0].upper()}{record.note[1:]}.")
    if record.blame:
        remarks.append(f"Caused by {PARTIES.get(record.blame, record.blame)}.")
    if record.left_out:
        remarks.append("This turn is left out of the figures.")
    return [*remarks, *(f"In doubt: {doubt}" for doubt in record.doubts)]


def blame_phrase(summary: Summary) -> str:
    parties = (f"{PARTIES.get(name, name)} in {counted(n, 'turn')}" for name, n in summary.blame.items())
    return f"caused by {', '.join(parties)}"


def summary_facts(summary: Summary) -> list[tuple[str, str]]:
    counts = summary.outcomes | {
        "unanswered": summary.outcomes["unanswered"] - summary.closing_turns,
        "closing": summary.closing_turns,
        "cut short": summary.left_out.get("cut_short", 0),
    }
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count)
    facts = [("Outcomes", outcomes or "no turns")]
    if summary.blame:
        facts.append(("No answer", blame_phrase(summary)))
    if summary.left_out:
        reasons = (f"{counted(n, 'turn')}, as {_LEFT_OUT[why]}" for why, n in summary.left_out.items())
        facts.append(("Left out", "; ".join(reasons)))
    if summary.early_reply_share is not None:
        turns = counted(summary.turns - sum(summary.left_out.values()), "turn")
        facts.append(
            ("Early replies", f"{summary.early_reply_turns} of {turns} ({summary.early_reply_share:.0%})")
        )
    if stop := summary.stop_ms if summary.stop_ms.n else None:
        flag = "*" if "p95" in stop.too_few else ""
        facts.append(("Barge-in stop", f"p50 {ms(stop.p50)} ms, p95 {ms(stop.p95)} ms{flag} (n={stop.n})"))
    if summary.overlaps:
        results = ", ".join(f"{count} {result}" for result, count in summary.overlaps.items())
        surprises = f"; {summary.unexpected_overlaps} not as expected" if summary.unexpected_overlaps else ""
        facts.append(("Talked over", results + surprises))
    if (reported := summary.framework_latency_ms).n:
        facts.append(
            (
                "Framework says",
                f"p50 {ms(reported.p50)} ms (n={reported.n}); the audio says {ms(summary.latency_ms.p50)} ms",
            )
        )
    if summary.underrun_turns:
        facts.append(("Underruns", f"over 50 ms in {counted(summary.underrun_turns, 'turn')}"))
    if wer := summary.wer:
        facts.append(("Word error rate", f"{wer.rate:.1%} ({wer.errors} of {counted(wer.words, 'word')})"))
    if guesses := summary.speculation:
        facts.append(
            (
                "Speculation",
                f"used in {guesses.hits} of {counted(guesses.turns, 'turn')}, "
                f"{ms(guesses.saved_ms.p50)} ms saved (p50); {guesses.discarded} dropped, "
                f"{guesses.wasted_ms / 1000:.1f} s of work wasted",
            )
        )
    if summary.fallbacks:
        facts.append(
            (
                "Fallbacks",
                ", ".join(f"{name} in {counted(n, 'turn')}" for name, n in summary.fallbacks.items()),
            )
        )
    if summary.filler_turns:
        facts.append(("Fillers", counted(summary.filler_turns, "turn")))
    if summary.backchannel_replies:
        facts.append(("Backchannels", f"{summary.backchannel_replies} answered as if a turn"))
    return facts + _tool_facts(summary) + _usage_facts(summary)


def _tool_facts(summary: Summary) -> list[tuple[str, str]]:
    def spread(values: Percentiles) -> str:
        return f"p50 {figure(values, 'p50')} ms, p95 {figure(values, 'p95')} ms (n={values.n})"

    groups = (("Tool turns", summary.tool_turns), ("Plain turns", summary.plain_turns))
    facts = [(name, f"answer {spread(one.answer_ms)}") for name, one in groups if one and one.answer_ms.n]
    own = "; ".join(f"{name} {spread(values)}" for name, values in summary.tools.items())
    return [*facts, ("Tools", own)] if own else facts


def _money(amount: float | None) -> str:
    """Three significant figures, in whatever currency the prices were."""
    return f"{Decimal(f'{amount or 0:.3g}'):f}"


def _usage_facts(summary: Summary) -> list[tuple[str, str]]:
    def a_turn(amounts: dict[str, float]) -> str:
        named = [(name.partition(".")[2], amount / summary.turns) for name, amount in amounts.items()]
        return ", ".join(f"{each:,.{int(each < 10)}f} {_AMOUNTS.get(name, name)}" for name, each in named)

    usage = summary.usage
    if usage is None:
        return []
    wasted = f"; wasted on dropped guesses: {a_turn(usage.wasted)}" if usage.wasted else ""
    facts = [
        ("Usage a turn", a_turn(usage.amounts) + wasted + (" (partly estimated)" if usage.estimated else ""))
    ]
    if usage.cost is not None:
        cost = f"{_money(summary.cost_per_turn)} a turn, {_money(summary.cost_per_minute)} a minute"
        cost += f"; {(usage.wasted_cost or 0) / usage.cost:.0%} of it wasted" if usage.wasted_cost else ""
        facts.append(
            ("Cost", cost + (f"; no price for {', '.join(usage.unpriced)}" if usage.unpriced else ""))
        )
    return facts


def caveats(run: Run) -> list[str]:
    """What a reader must know before trusting the figures."""
    summary, health = run.summary, run.manifest.health
    found = []
    if summary.simulated:
        found.append(f"Simulated: {', '.join(summary.simulated)}. These delays were set, not met.")
    if summary.auto_edge_turns:
        found.append(
            f"Speech edges are automatic in {summary.auto_edge_turns} of {counted(summary.turns, 'turn')}, "
            "so each of those can be off by some tens of ms. Label files override them."
        )
    if summary.doubted_turns:
        found.append(
            f"{summary.doubted_turns} of {counted(summary.turns, 'turn')} are in doubt, and each says why."
        )
    found += [
        f"The first {cold.service} request looks cold: it took {ms(cold.first_ms)} ms, and later ones "
        f"a median of {ms(cold.later_median_ms)} ms. It is in the figures, and may set their p95."
        for cold in summary.cold_starts
    ]
    found += run.manifest.notes
    if run.manifest.status != "complete":
        cause = f": {run.manifest.error.rstrip('.')}" if run.manifest.error else ""
        found.append(f"The call was cut short{cause}. These are the turns that it got through.")
    if health and not health.valid:
        found.append(
            f"This run is in doubt: {'; '.join(health.reasons)}. Close other programs and run it again."
        )
    return found


def jaeger_search(run: Run, ui: str | None) -> CallSearch | None:
    if not (ui and ui.startswith(("http://", "https://")) and run.records):
        return None
    manifest, last = run.manifest, run.records[-1]
    length_ms = last.last_audio_ms or last.speech_end_ms
    return CallSearch(ui, manifest.resource, manifest.conversation_id, manifest.epoch_ns, length_ms)
