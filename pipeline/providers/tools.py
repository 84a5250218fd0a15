"""The tools that a model may call: simulated ones, and the user's own functions."""

import asyncio
import inspect
import json
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from turnscope.core.dialogue import ToolCall, ToolSpec
from turnscope.core.errors import InputError
from turnscope.core.failure import ServiceError
from turnscope.core.imports import import_named
from turnscope.core.json_values import parse_json
from turnscope.core.secrets import brief
from turnscope.core.unicode import well_formed
from turnscope.pipeline.providers.deadlines import Ending, operation
from turnscope.pipeline.providers.interfaces import Tool
from turnscope.pipeline.providers.simulated import Delays
from turnscope.pipeline.tool_settings import ToolSettings, result_text

NO_PARAMETERS: dict[str, Any] = {"type": "object", "properties": {}}


def load_tools(settings: Mapping[str, ToolSettings], seed: int = 0) -> dict[str, Tool]:
    return {
        name: FunctionTool(name, one) if one.function else SimulatedTool(name, one, seed)
        for name, one in settings.items()
    }


def arguments_of(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = parse_json(call.arguments or "{}")
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        raise ServiceError(f"it called {call.name} with no JSON object of arguments: {brief(call.arguments)}")
    return arguments


def check_calls(
    calls: Sequence[ToolCall], tools: Mapping[str, Tool], rounds_so_far: int, max_rounds: int
) -> None:
    """Refuses calls that cannot be made, which is the model's failure and not a tool's."""
    for call in calls:
        if call.name not in tools:
            raise ServiceError(
                f"it called {brief(call.name)!r}, which is no tool. Its tools: {', '.join(tools)}"
            )
        tools[call.name].check(arguments_of(call))
    if calls and rounds_so_far >= max_rounds:
        raise ServiceError(f"it was still calling tools after {rounds_so_far} rounds (llm.max_tool_rounds)")


async def run_tool(
    call: ToolCall, tools: Mapping[str, Tool], settings: Mapping[str, ToolSettings]
) -> tuple[Ending, str]:
    """How the call ended, and what the model is to be told: the result, or else the error."""
    timeout_ms = settings[call.name].timeout_ms
    with operation("tool", f"tools.{call.name}", timeout_ms) as ending:
        async with asyncio.timeout(timeout_ms / 1000):
            return ending, well_formed(await tools[call.name].run(call))
    return ending, json.dumps({"error": ending.failure.message if ending.failure else "cancelled"})


class SimulatedTool(Tool):
    def __init__(self, name: str, settings: ToolSettings, seed: int) -> None:
        self.spec = ToolSpec(name, settings.description, settings.parameters or NO_PARAMETERS)
        self._result = result_text(settings.result)
        self._delays = Delays(settings, seed, f"tools.{name}")

    async def run(self, call: ToolCall) -> str:
        await self._delays.wait()
        return self._result


class FunctionTool(Tool):
    def __init__(self, name: str, settings: ToolSettings) -> None:
        setting = f"tools.{name}.function"
        try:
            self._function = import_named(str(settings.function))
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{setting} {settings.function} cannot be imported: {brief(error)}. "
                "Its module must be in the working folder, on PYTHONPATH or installed."
            ) from None
        try:
            self._signature = inspect.signature(self._function)
        except (TypeError, ValueError):
            raise InputError(f"{setting} names {settings.function}, which is no Python function.") from None
        schema = _schema_of(self._function, name) if settings.parameters is None else settings.parameters
        self.spec = ToolSpec(name, settings.description, schema or NO_PARAMETERS)
        try:
            # Checked now, since during the call it would pass for the model's mistake.
            self._signature.bind(**dict.fromkeys(self.spec.parameters.get("properties", ())))
        except TypeError as error:
            raise InputError(
                f"tools.{name}.parameters does not fit {settings.function}: {error}. "
                "The function is given each property as a keyword argument."
            ) from None

    def check(self, arguments: Mapping[str, Any]) -> None:
        try:
            self._signature.bind(**arguments)
        except TypeError as error:
            raise ServiceError(
                f"it called {self.spec.name} with the wrong arguments: {brief(error)}"
            ) from None

    async def run(self, call: ToolCall) -> str:
        arguments = arguments_of(call)
        try:
            if inspect.iscoroutinefunction(self._function):
                result = self._function(**arguments)
            else:
                result = await _on_a_thread(lambda: self._function(**arguments))
            return result_text(await result if inspect.isawaitable(result) else result)
        except (Exception, SystemExit) as error:
            raise ServiceError(f"{type(error).__name__}: {brief(error)}", "exception") from None


def _schema_of(function: Any, name: str) -> dict[str, Any]:
    try:
        schema = TypeAdapter(function).json_schema()
    except (PydanticUserError, NameError):
        schema = {}
    if schema.get("type") != "object":
        raise InputError(f"tools.{name} needs `parameters`, as its function's signature gives no schema.")
    return schema


def _on_a_thread(work: Callable[[], Any]) -> asyncio.Future[Any]:
    """A pool would queue parallel calls, and a function that hangs in one would hold up the exit."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except (Exception, SystemExit) as error:
            # A future cannot carry StopIteration, and SystemExit would end the event loop.
            passes = not isinstance(error, StopIteration | SystemExit)
            outcome.set_exception(error if passes else RuntimeError(repr(error)))

    threading.Thread(target=run, name="tool", daemon=True).start()
    return asyncio.wrap_future(outcome)
