"""`watch --call`: start the bot, call it, stop it, and keep one run of both ends."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from typing import NoReturn
from urllib.parse import urlsplit

from turnscope.caller.connections.livekit_console import LiveKitConsole
from turnscope.caller.destination import Destination
from turnscope.caller.pacing import Gate
from turnscope.caller.script import Script
from turnscope.calls.agents import Agent, open_agent
from turnscope.config.settings import Settings
from turnscope.core.errors import InputError
from turnscope.core.secrets import public_url
from turnscope.instrumentation.call_sink import CallSink
from turnscope.results.writer import RunWriter
from turnscope.watch.bot_process import BotProcess, last_error, livekit_console_command
from turnscope.watch.channel import TapServer
from turnscope.watch.joined_call import JoinedCall
from turnscope.watch.recorder import BotDescription, prices_in
from turnscope.watch.taps.livekit_console import CONSOLE_VARIABLE

NO_TAP = "No Pipecat or LiveKit pipeline in this command took the call, so only the totals are known."
_POLL_S = 0.1
# A tap sends what it has seen four times a second.
_LAST_EVENTS_S = 0.7
_LINES_SHOWN = 12


@asynccontextmanager
async def open_bot(
    command: Sequence[str],
    destination: Destination | None,
    start_s: float,
    script: Script,
    settings: Settings,
    seed: int,
    repeat: int,
    progress: Callable[[str], None],
    warn: Callable[[str], None],
) -> AsyncIterator[Agent]:
    """The bot that `command` starts. With no `destination`, it is called through LiveKit's console."""
    if destination and _is_local(destination) and await destination.is_listening():
        raise InputError(
            f"Something already listens at {public_url(str(destination.base_url))}, so the call would not "
            "reach the bot that this command starts. Stop it, or time it with `turnscope call`."
        )
    with ExitStack() as held:
        callee = destination or held.enter_context(closing(LiveKitConsole(start_s)))
        if isinstance(callee, LiveKitConsole):
            command = livekit_console_command(command, callee.address)
        opening = open_agent(script, settings, seed, repeat, callee, warn=warn, reported_stages=False)
        async with opening as caller:
            description = BotDescription(prices_in(settings.model_dump()))
            call = _BotCall(command, callee, caller, start_s, description, progress, warn)
            yield Agent(caller.details | {"command": "watch", "subject": "called_bot"}, call.talk)


def _is_local(destination: Destination) -> bool:
    return urlsplit(str(destination.base_url)).hostname in ("localhost", "127.0.0.1", "::1", "0.0.0.0")


@dataclass(frozen=True)
class _BotCall:
    command: Sequence[str]
    callee: Destination | LiveKitConsole
    caller: Agent
    start_s: float
    description: BotDescription
    progress: Callable[[str], None]
    warn: Callable[[str], None]

    async def talk(self, sink: CallSink, stop: asyncio.Event, seed: int, gate: Gate | None = None) -> None:
        """Raises InputError with the bot's own cause if it crashes or never listens."""
        assert isinstance(sink, RunWriter)
        stored, described = self.caller.details["settings"], self.description
        joined = JoinedCall(
            sink,
            described,
            lambda: sink.describe(settings=stored | described.settings, versions=described.versions),
        )
        in_console = {CONSOLE_VARIABLE: "1"} if isinstance(self.callee, LiveKitConsole) else {}
        with closing(TapServer(joined.open_call)) as taps:
            bot = BotProcess(self.command, taps.address, quiet=True, variables=in_console)
            self.progress("Starting the bot.")
            refusal = None
            try:
                await self._call(bot, taps, joined, stop, seed)
            except InputError as error:
                refusal = str(error)
            finally:
                ended_itself, lines = not bot.running, bot.last_lines()
                taps.stopping.set()
                await asyncio.to_thread(bot.stop)
        joined.finish()
        logged = taps.crashes[-1] if taps.crashes else last_error(lines)
        if ended_itself and (bot.status or joined.ended_early):
            self._fail(f"The bot {bot.ending}", logged or "".join(lines[-1:]), lines)
        if taps.crashes:
            self._fail("The bot crashed", logged, lines)
        if taps.failures:
            raise InputError(f"{taps.failures[0]}.")
        if refusal:
            self._fail(refusal.rstrip("."), logged and f"it printed {logged}", lines, "; ")
        if logged and (joined.broke_off or (joined.epoch_ns and not joined.watched)):
            self._fail("The bot failed in the call", logged, lines)
        if joined.epoch_ns and not joined.watched:
            sink.describe(notes=[NO_TAP])
            self.warn(NO_TAP)

    async def _call(
        self, bot: BotProcess, taps: TapServer, joined: JoinedCall, stop: asyncio.Event, seed: int
    ) -> None:
        async def stop_with_the_bot() -> None:
            while bot.running and not (taps.failures or taps.crashes):
                await asyncio.sleep(_POLL_S)
            if joined.epoch_ns:
                # So that the caller first finds the line dead, and blames the bot for the open turn.
                await asyncio.sleep(_LAST_EVENTS_S)
            stop.set()

        guard = asyncio.create_task(stop_with_the_bot())
        try:
            if isinstance(self.callee, Destination):
                await self._wait_until_listening(self.callee, bot, stop)
            await self.caller.talk(joined, stop, seed)
            await asyncio.sleep(_LAST_EVENTS_S)
        finally:
            guard.cancel()

    async def _wait_until_listening(self, callee: Destination, bot: BotProcess, stop: asyncio.Event) -> None:
        deadline = time.monotonic() + self.start_s
        while not (stop.is_set() or await callee.is_listening()):
            if time.monotonic() > deadline:
                ports = ", ".join(map(str, bot.ports()))
                advice = f"It listens on port {ports}: change --call" if ports else "Raise --start-timeout"
                raise InputError(
                    f"The bot did not listen at {public_url(str(callee.base_url))} in {self.start_s:g} s. "
                    f"{advice}{'' if ports else ' if it is slow to start'}."
                )
            await asyncio.sleep(_POLL_S)

    def _fail(self, what: str, cause: str | None, lines: Sequence[str], joint: str = ": ") -> NoReturn:
        if lines:
            self.progress("The end of the bot's output:")
        for line in lines[-_LINES_SHOWN:]:
            self.progress(f"  {line}")
        raise InputError(f"{what}{joint}{cause.strip().rstrip('.')}." if cause else f"{what}.")
