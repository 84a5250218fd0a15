"""Putting a deadline on a provider's work, and saying how that work ended."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from loguru import logger

from turnscope.core.errors import own_failure
from turnscope.core.failure import Failure, Party, ServiceError
from turnscope.core.secrets import hide
from turnscope.instrumentation.marks.kinds import OperationStatus

T = TypeVar("T")


class NothingToSayError(ServiceError):
    """A service went on sending until its deadline, but nothing of use. The message says what it sent."""


@dataclass
class Ending:
    """How a service's operation ended, as its end mark gives it."""

    status: OperationStatus = "ok"
    failure: Failure | None = None


@contextmanager
def operation(party: Party, name: str, timeout_ms: float) -> Iterator[Ending]:
    """Absorbs a failure or a cancellation into the ending, so that the end frame is always pushed.

    `name` is the service's section of the settings.
    """
    ending = Ending()
    try:
        yield ending
    except asyncio.CancelledError:
        ending.status = "cancelled"
    except (TimeoutError, NothingToSayError) as error:
        sent = error if isinstance(error, NothingToSayError) else "no output"
        message = f"{name} timed out: {sent} for {timeout_ms:g} ms ({name}.timeout_ms)"
        ending.status, ending.failure = "failed", Failure(party, "timeout", message)
    except ServiceError as error:
        ending.status, ending.failure = "failed", Failure(party, error.kind, hide(f"{name} failed: {error}"))
    except Exception as error:
        logger.opt(exception=error).debug("Turnscope failed")
        ending.status, ending.failure = "failed", own_failure(error, name)


async def with_deadline(
    stream: AsyncGenerator[T], timeout_ms: float, is_progress: Callable[[T], bool] = lambda _: True
) -> AsyncGenerator[T]:
    """`stream`, raising TimeoutError when it stalls.

    The deadline is on each output that `is_progress`, since keep-alive bytes would satisfy a socket's own
    timeout, and endless reasoning would satisfy one on every token.
    """
    loop, idle = asyncio.get_running_loop(), False
    async with aclosing(stream):
        deadline = loop.time() + timeout_ms / 1000
        while True:
            try:
                async with asyncio.timeout_at(deadline):
                    if idle:
                        # A stream that never waits would hold the loop, and never meet its deadline.
                        await asyncio.sleep(0)
                    item = await anext(stream)
            except StopAsyncIteration:
                return
            idle = not is_progress(item)
            yield item
            if not idle:
                deadline = loop.time() + timeout_ms / 1000
