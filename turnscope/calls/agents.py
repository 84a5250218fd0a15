"""What the scripted caller can talk to: our own pipeline, or a deployed agent."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from turnscope.audio_fixtures.scenario import BUNDLED, Entry, gather_entries
from turnscope.caller.caller_end import CallerEnd
from turnscope.caller.connections.base import Callee
from turnscope.caller.excerpts import caller_entries, is_run
from turnscope.caller.network_simulation import noise_source
from turnscope.caller.outbound_call import OutboundCall
from turnscope.caller.pacing import Gate
from turnscope.caller.script import Script
from turnscope.calls.replay_transport import ReplayTransport
from turnscope.calls.reported_work import ReportedWork
from turnscope.config.settings import Settings
from turnscope.core.audio_format import Audio
from turnscope.core.errors import InputError
from turnscope.core.process import usable_cores
from turnscope.instrumentation.call_sink import CallSink
from turnscope.instrumentation.telemetry.export import resource_attributes
from turnscope.pipeline.settings import AgentSettings
from turnscope.results.folders import make_folder
from turnscope.results.manifest import Manifest
from turnscope.results.reader import Run
from turnscope.results.writer import RunWriter


class Talk(Protocol):
    async def __call__(
        self, sink: CallSink, stop: asyncio.Event, seed: int, gate: Gate | None = None
    ) -> None:
        """Holds one whole call. Several may run at once."""


@dataclass(frozen=True)
class Agent:
    # For run.json.
    details: dict[str, Any]
    talk: Talk


def gather_inputs(paths: Sequence[Path]) -> list[Entry]:
    return [
        entry
        for path in paths or [BUNDLED["conversation"]]
        for entry in (caller_entries(path) if is_run(path) else gather_entries(path))
    ]


def caller_voice(voice: str) -> Callable[[str], Audio]:
    """Speaks entries that have only text. The voice is fetched only if there is one."""

    @functools.cache
    def load() -> Callable[[str], Audio]:
        import onnxruntime

        from turnscope.pipeline.providers.local.models.piper_voices import voice_folder
        from turnscope.pipeline.providers.local.piper import PiperSynthesizer

        # Piper draws random noise, and a scenario must sound the same in every run.
        onnxruntime.set_seed(3)
        return PiperSynthesizer(voice_folder(voice), usable_cores()).say

    return lambda text: load()(text)


@contextmanager
def scripted(entries: Sequence[Entry], settings: Settings, warn: Callable[[str], None]) -> Iterator[Script]:
    if settings.line.snr_db is not None:
        noise_source(settings.line.noise)
    with closing(Script()) as script:
        script.add_all(entries, caller_voice(settings.caller.voice))
        for warning in script.warnings:
            warn(warning)
        yield script


def stack_details(settings: AgentSettings) -> dict[str, Any]:
    stored = settings.model_dump(mode="json")
    return {"subject": "own_agent", "settings": stored, "simulated": settings.simulated}


def dial_details(destination: Callee, settings: Settings) -> dict[str, Any]:
    if settings.output.delay_ms:
        raise InputError("output.delay_ms is for replay. For a call, set line.delay_ms or line.buffer_ms.")
    stored = settings.model_dump(mode="json", include={"line", "caller", "budget"})
    stored["call"] = destination.stored()
    return {"subject": "deployed_agent", "settings": stored, "simulated": settings.simulated_line}


def _check_playable(script: Script, settings: Settings, destination: Callee | None) -> None:
    if any(cue.keys for cue in script.cues) and not (destination and destination.has_keypad):
        raise InputError(
            "The scenario presses keys, which only an agent that is called at a URL can take. "
            "Call one, or remove the turns with `keys`."
        )
    if script.needs_greeting and not (destination or settings.greeting.text):
        raise InputError(
            f"{script.needs_greeting}: turn 1 has no reply to barge in on. "
            "Set greeting.text, or put a plain turn before it."
        )


@asynccontextmanager
async def open_agent(
    script: Script,
    settings: Settings,
    seed: int,
    repeat: int = 1,
    destination: Callee | None = None,
    progress: Callable[[str], None] = lambda _: None,
    warn: Callable[[str], None] = lambda _: None,
    reported_stages: bool = True,
) -> AsyncIterator[Agent]:
    """Our own pipeline, unless there is a `destination`.

    Without `reported_stages`, what that agent says of its own work is left out, and only its audio counts.
    """
    common = {"seed": seed, "inputs": script.inputs}
    _check_playable(script, settings, destination)
    if destination:
        destination.prepare()
        for warning in destination.warnings:
            warn(warning)

        async def dial(sink: CallSink, stop: asyncio.Event, seed: int, gate: Gate | None = None) -> None:
            reports = ReportedWork(sink)
            on_rtvi = reports.add if reported_stages else lambda *_: None
            end = CallerEnd(script, settings.caller, settings.line, seed, reports, warn, on_rtvi)
            await OutboundCall(destination, end, reports).run(repeat, stop, gate)

        yield Agent({"command": "call", **common, **dial_details(destination, settings)}, dial)
        return

    from turnscope.pipeline.call import run_call
    from turnscope.pipeline.stack import open_stack

    async with open_stack(settings, seed, progress) as stack:

        async def replay(sink: CallSink, stop: asyncio.Event, seed: int, gate: Gate | None = None) -> None:
            await run_call(stack, ReplayTransport(script, settings, seed, sink, repeat, gate), stop)

        yield Agent({"command": "replay", **common, **stack_details(stack.settings), **stack.details}, replay)


async def record_call(agent: Agent, out: Path | None, stop: asyncio.Event | None = None) -> Run:
    """One call into a run folder, with nothing shown or exported."""
    loop, ending = asyncio.get_running_loop(), stop or asyncio.Event()

    def hang_up() -> None:
        loop.call_soon_threadsafe(ending.set)

    writer = RunWriter(
        make_folder(out), Manifest(**agent.details, resource=resource_attributes()), on_failure=hang_up
    )
    try:
        await agent.talk(writer, ending, agent.details["seed"])
    finally:
        run = writer.finish()
    return run
