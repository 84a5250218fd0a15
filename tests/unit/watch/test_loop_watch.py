"""What the watch on a bot's event loop blames for a block."""

import asyncio
import threading
import time
from importlib import import_module, util

import pytest

from tests.support.running import need
from turnscope.watch.taps import loop_watch


class Link(list):
    __hash__, send = object.__hash__, list.append

    def __init__(self):
        self.ended = threading.Event()


def save_the_transcript():
    time.sleep(0.5)


def blamed(callback, *arguments, loop="asyncio"):
    need(util.find_spec(loop), f"{loop} is not installed")
    link = Link()

    async def bot():
        loop_watch.watch_loop(link, time.time)
        asyncio.get_running_loop().call_later(0.05, callback, *arguments)
        await asyncio.sleep(0.6)
        link.ended.set()
        await asyncio.sleep(0.05)

    with asyncio.Runner(loop_factory=import_module(loop).new_event_loop) as runner:
        runner.run(bot())
    return [one.name for one in link if one.duration_ms > 400]


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_the_line_that_blocks_is_named(loop):
    line = save_the_transcript.__code__.co_firstlineno + 1
    assert blamed(save_the_transcript, loop=loop) == [f"test_loop_watch.py:{line} in save_the_transcript"]


@pytest.mark.parametrize(
    ("loop", "name"),
    [
        ("asyncio", "the callback sleep"),
        ("uvloop", "a callback that is not Python code"),
    ],
)
def test_a_block_with_no_line_is_still_found(loop, name):
    assert blamed(time.sleep, 0.5, loop=loop) == [name]


def test_a_loop_that_waited_for_a_core_is_not_blamed(monkeypatch):
    monkeypatch.setattr(loop_watch, "_starved_s", lambda _: time.monotonic())
    assert blamed(save_the_transcript) == []
