"""Running a model's tool calls, with a mark at each end of each."""

import asyncio
import json
from collections.abc import Mapping, Sequence

from turnscope.core.dialogue import Request, ToolCall, ToolSpec
from turnscope.core.secrets import hide
from turnscope.instrumentation.marks.kinds import ToolEnd, ToolStart
from turnscope.pipeline.direct_processor import DirectProcessor
from turnscope.pipeline.frames import UNTIMED
from turnscope.pipeline.providers.deadlines import Ending
from turnscope.pipeline.providers.interfaces import Tool
from turnscope.pipeline.providers.tools import arguments_of, check_calls, run_tool
from turnscope.pipeline.settings import AgentSettings

# What the model reads of a tool that has not answered when the caller speaks again.
STILL_RUNNING = json.dumps({"status": "still running, so do not call it again"})
_MAX_STORED_CHARACTERS = 4000


class ToolRunner:
    """A tool cannot be undone, so one that has begun runs to its end, whatever becomes of its reply."""

    def __init__(self, tools: Mapping[str, Tool], settings: AgentSettings, owner: DirectProcessor) -> None:
        self._tools = tools
        self._settings = settings
        self._owner = owner
        # By name and arguments: the attempt that began it, and the work.
        self._running: dict[tuple[str, str], tuple[int, asyncio.Task[tuple[Ending, str]]]] = {}

    @property
    def specs(self) -> list[ToolSpec]:
        return [tool.spec for tool in self._tools.values()]

    def check(self, calls: Sequence[ToolCall], rounds_so_far: int) -> None:
        """Raises the model's failure, unless all of `calls` can be made."""
        check_calls(calls, self._tools, rounds_so_far, self._settings.llm.max_tool_rounds)

    async def start(self, call: ToolCall, request: Request, number: int) -> asyncio.Task[str]:
        """Begins an attempt's call `number`, counted from 0. The task gives what the model is to be told."""
        start = ToolStart(at_ms=UNTIMED, text=call.name, arguments=_stored(call.arguments))
        await self._owner.send(request, start)
        return self._owner.spawn(self._finish(self._work_for(call, request.attempt), request, number))

    def _work_for(self, call: ToolCall, attempt: int) -> asyncio.Task[tuple[Ending, str]]:
        """After a barge-in, a model may ask again for what is still under way. That must not book twice."""
        self._running = {same: one for same, one in self._running.items() if not one[1].done()}
        same = call.name, json.dumps(arguments_of(call), sort_keys=True)
        if same not in self._running or self._running[same][0] == attempt:
            self._running[same] = (
                attempt,
                self._owner.spawn(run_tool(call, self._tools, self._settings.tools)),
            )
        return self._running[same][1]

    async def _finish(self, work: asyncio.Task[tuple[Ending, str]], request: Request, number: int) -> str:
        ending, result = await work
        end = ToolEnd(at_ms=UNTIMED, operation=number, status=ending.status, failure=ending.failure)
        await self._owner.send(request, end.replace(result=_stored(result)) if ending.status == "ok" else end)
        return result


def _stored(text: str) -> str:
    return hide(text)[:_MAX_STORED_CHARACTERS]
