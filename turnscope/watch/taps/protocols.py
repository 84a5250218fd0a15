"""Telling which protocols a function of the bot's speaks, before any call has reached it.

A Pipecat bot chooses its transport only once it is called. So this follows the loaded function, and those
of the bot's own that it refers to, and looks for the names that belong to each protocol. It runs nothing.
"""

import inspect
import sys
from collections.abc import Iterator, Set
from contextlib import suppress
from importlib.machinery import PathFinder
from types import CodeType, FunctionType, ModuleType
from typing import Any

# The keys of `transport_params`, Pipecat's classes, and a field of Twilio's messages.
_SIGNS = {
    "webrtc": {"webrtc", "SmallWebRTCTransport", "SmallWebRTCRunnerArguments"},
    "twilio": {"twilio", "TwilioFrameSerializer", "streamSid"},
    "pipecat": {"ProtobufFrameSerializer"},
    "telnyx": {"telnyx", "TelnyxFrameSerializer"},
    "plivo": {"plivo", "PlivoFrameSerializer"},
    "exotel": {"exotel", "ExotelFrameSerializer"},
    "daily": {"daily", "DailyTransport"},
}


def protocols_in(names: Set[str]) -> list[str]:
    return [protocol for protocol, signs in _SIGNS.items() if signs & names]


def protocols_of(function: Any) -> list[str]:
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    names: set[str] = set()
    # By identity, and held, so that no identity is used twice.
    waiting, seen = [function], {}
    while waiting:
        one = waiting.pop()
        if id(one) in seen:
            continue
        seen[id(one)] = one
        if isinstance(one, dict):
            names |= {key for key in one if isinstance(key, str)}
            waiting += [value for value in one.values() if isinstance(value, FunctionType)]
        elif inspect.ismethod(one):
            waiting.append(one.__func__)
        elif isinstance(one, FunctionType):
            waiting.append(inspect.unwrap(one))
            if _is_the_bots(one.__module__, package):
                used = set(_names_in(one.__code__))
                names |= used
                waiting += _referred_to(one, used, package)
                names |= {found for name in used for found in _names_in_unloaded(name)}
        elif _is_the_bots((kind := one if isinstance(one, type) else type(one)).__module__, package):
            waiting += vars(kind).values()
    return protocols_in(names)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        else:
            several = constant if isinstance(constant, tuple | frozenset) else (constant,)
            yield from (one for one in several if isinstance(one, str))


def _referred_to(function: FunctionType, names: set[str], package: str) -> Iterator[object]:
    values = [function.__globals__[name] for name in names & function.__globals__.keys()]
    values += [sys.modules[name] for name in names & sys.modules.keys()]
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            values.append(cell.cell_contents)
    for value in values:
        if not isinstance(value, ModuleType):
            yield value
        elif _is_the_bots(value.__name__, package):
            yield from (vars(value)[name] for name in names & vars(value).keys())


def _names_in_unloaded(name: str) -> Iterator[str]:
    """A route often imports the bot only when it is called. That file lies beside the server's."""
    if name.isidentifier() and name not in sys.modules:
        spec: Any = PathFinder.find_spec(name, sys.path[:1])
        if spec and spec.loader and (code := spec.loader.get_code(name)):
            yield from _names_in(code)


def _is_the_bots(module: str | None, package: str) -> bool:
    top = str(module).partition(".")[0]
    path = getattr(sys.modules.get(str(module)), "__file__", None) or "site-packages"
    is_installed = "site-packages" in path or "dist-packages" in path
    return top == package or not (is_installed or top in sys.stdlib_module_names or top == "pipecat")
