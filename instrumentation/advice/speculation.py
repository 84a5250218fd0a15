"""Changes that start the work on a reply before the turn is decided."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from turnscope.instrumentation.advice.change import MeasuredAgent, Proposal
from turnscope.instrumentation.advice.critical_path import CriticalPath
from turnscope.instrumentation.advice.snippets import snippet
from turnscope.instrumentation.advice.turn_taking import TurnWait, with_cut_offs
from turnscope.instrumentation.records.attempts import PROMPTLY_MS


def speculation_changes(agent: MeasuredAgent) -> Iterator[Proposal]:
    if agent.setting("turn.speculate") is False and agent.setting("realtime.provider") in (None, "off"):
        sooner_ms = max(agent.setting("vad.stop_ms") - agent.setting("turn.hint_ms"), 0)

        def early(path: CriticalPath, _: TurnWait | None) -> CriticalPath:
            return replace(path, speculative=True, noticed_ms=path.noticed_ms - sooner_ms)

        waited_ms = median(record.stages.get("turn", 0) for record in agent.records)
        change = with_cut_offs(
            agent,
            "Start on the reply before the turn is decided (turn.speculate=true)",
            "turn" if waited_ms > PROMPTLY_MS else "vad",
            early,
            "turn.speculate=true",
        )
        yield replace(change, remark=f"{change.remark} Dropped guesses are billed.")
    elif "tts" in agent.settings:
        yield from _preemptive_generation(agent)


def _preemptive_generation(agent: MeasuredAgent) -> Iterator[Proposal]:
    """LiveKit's two switches. The second does nothing without the first."""
    enabled = agent.bot.get("preemptive_generation.enabled")
    if enabled is None or (enabled and agent.bot.get("preemptive_generation.preemptive_tts") is not False):
        return

    def early(path: CriticalPath, _: TurnWait | None) -> CriticalPath:
        if enabled and not path.speculative:
            return path
        work = tuple(
            replace(step, held=step.stage == "tool" or bool(step.app and step.app.kind == "hook"))
            for step in path.work
        )
        return replace(path, speculative=True, work=work)

    what, name = ("TTS", "preemptive_tts") if enabled else ("the LLM and TTS", "enabled")
    setting = f"preemptive_generation.{name}=True"
    change = with_cut_offs(
        agent, f"Start {what} before the turn is decided ({setting})", "turn", early, setting
    )
    yield replace(
        change, remark=f"{change.remark} Dropped guesses are billed.", code=snippet(agent, "preemptive")
    )
