"""Putting a deadline on a provider's work, and saying how that work ended."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from turnscope.core.secrets import hide
from turnscope.instrumentation.marks.kinds import OperationStatus
from turnscope.pipeline.providers.interfaces import ServiceError

T = TypeVar("T")


@dataclass
class Ending:
    """How a service's operation ended, as its end mark gives it."""

    status: OperationStatus = "ok"
    error: str | None = None


@contextmanager
def operation(service: str, timeout_ms: float, fallback: bool = False) -> Iterator[Ending]:
    """Absorbs a failure or a cancellation into the ending, so that the end frame is always pushed."""
    ending, service = Ending(), service + (".fallback" if fallback else "")
    try:
        yield ending
    except asyncio.CancelledError:
        ending.status = "cancelled"
    except TimeoutError:
        ending.status = "failed"
        ending.error = f"{service} timed out: no output for {timeout_ms:g} ms ({service}.timeout_ms)"
    except Exception as error:
        cause = error if isinstance(error, ServiceError) else f"{type(error).__name__}: {error}"
        ending.status, ending.error = "failed", hide(f"{service} failed: {cause}")


async def with_deadline(stream: AsyncGenerator[T], timeout_ms: float) -> AsyncGenerator[T]:
    """`stream`, raising TimeoutError when it stalls.

    The deadline is on each output, since keep-alive bytes would satisfy a socket's own timeout.
    """
    async with aclosing(stream):
        while True:
            try:
                async with asyncio.timeout(timeout_ms / 1000):
                    item = await anext(stream)
            except StopAsyncIteration:
                return
            yield item
