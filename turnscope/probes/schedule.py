"""Sending the requests: closed and open loops, with the targets interleaved."""

import asyncio
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from turnscope.core.dialogue import Request
from turnscope.core.errors import InputError, own_failure
from turnscope.core.failure import ServiceError
from turnscope.core.secrets import hide_keys
from turnscope.instrumentation.marks.recorder import new_request_id
from turnscope.instrumentation.records.request_record import LoadLevel, RequestRecord
from turnscope.instrumentation.records.turn_record import Record
from turnscope.instrumentation.stats.health import SPOILING_STALL_MS
from turnscope.net.failures import SetupError
from turnscope.probes.prober import Named, ProbeAttempt, Prober
from turnscope.probes.stalls import LoopWatch
from turnscope.probes.targets import Target

_DEFAULT_REQUESTS, _DEFAULT_WAVES = 20, 5
# A target's share of a round, when there are several.
_WAVES_A_ROUND, _SECONDS_A_ROUND = 4, 2
# Workers that started together would queue behind each other in this process.
_STAGGER_S = 0.001
_RETRY_WAIT_S, _MAX_RETRY_WAIT_S = 0.25, 4.0


class Plan(Record):
    levels: list[LoadLevel]
    requests: int | None = None
    duration_s: float | None = None
    warmup: int = 5
    timeout_s: float = 30
    retries: int = 0

    def requests_at(self, level: LoadLevel, cases: int) -> int | None:
        """How many requests each target gets. None is as many as the duration allows."""
        if self.requests or self.duration_s:
            return self.requests
        return math.ceil(max(_DEFAULT_REQUESTS, _DEFAULT_WAVES * (level.concurrency or 0)) / cases) * cases


@dataclass
class _Track:
    """One target, at one level."""

    target: Target
    level: LoadLevel
    prober: Prober[Any]
    cases: Iterator[Named]
    left: float
    left_s: float
    in_flight: int = 0


@dataclass
class Runner:
    plan: Plan
    targets: Sequence[Target]
    cases: Sequence[Named]
    make_prober: Callable[[Target, bool], Prober[Any]]
    on_record: Callable[[RequestRecord], None]
    # By level: how late this process's own timers fired, in ms.
    lags: dict[str, list[float]] = field(default_factory=dict)
    origin: float = field(default_factory=time.perf_counter)
    _numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    _has_worked: set[str] = field(default_factory=set)
    _probers: dict[str, Prober[Any]] = field(default_factory=dict)
    _watch: LoopWatch = field(default_factory=LoopWatch)

    async def run(self) -> None:
        watching = asyncio.create_task(self._watch.run())
        try:
            for index, level in enumerate(self.plan.levels):
                await self._run_level(level, 0 if index else self.plan.warmup)
        except* InputError as refusals:
            raise refusals.exceptions[0] from None
        finally:
            watching.cancel()

    async def _run_level(self, level: LoadLevel, warmup: int) -> None:
        async with AsyncExitStack() as closing:
            tracks = []
            for target in self.targets:
                prober = self.make_prober(target, level.connection == "warm")
                closing.push_async_callback(prober.close)
                prober.learn_from(self._probers.get(target.name, prober))
                self._probers[target.name] = prober
                count = self.plan.requests_at(level, len(self.cases)) or math.inf
                seconds = self.plan.duration_s or math.inf
                tracks.append(_Track(target, level, prober, itertools.cycle(self.cases), count, seconds))
            # Making a client can take long, and no request is to be doubted for that.
            await self._watch.caught_up()
            for case in itertools.islice(itertools.cycle(self.cases), warmup):
                for track in tracks:
                    await self._request(track, case, warmup=True)
            for track in tracks:
                if self.plan.warmup and level.connection == "warm" and track.prober.reuses_connections:
                    wanted = int(min(level.concurrency or math.ceil(level.rate or 1), track.left))
                    await asyncio.gather(*(track.prober.connect_ahead() for _ in range(wanted)))
            self._watch.lags = self.lags.setdefault(level.name, [])
            while tracks := [track for track in tracks if track.left > 0 and track.left_s > 0]:
                for track in tracks:
                    await self._run_block(track)
                # So that no target always follows the same one.
                tracks = tracks[1:] + tracks[:1]
            self._watch.lags = []

    async def _run_block(self, track: _Track) -> None:
        rate, workers, limit = track.level.rate, track.level.concurrency or 1, math.inf
        if len(self.targets) > 1 and rate:
            limit = math.ceil(rate * _SECONDS_A_ROUND)
        elif len(self.targets) > 1:
            limit = 1 if workers == 1 else workers * _WAVES_A_ROUND
        start, sent = time.perf_counter(), 0

        def take(at: float) -> Named | None:
            nonlocal sent
            if sent >= limit or track.left <= 0 or at - start >= track.left_s:
                return None
            sent, track.left = sent + 1, track.left - 1
            return next(track.cases)

        async def work(number: int) -> None:
            await asyncio.sleep(number * _STAGGER_S)
            while case := take(time.perf_counter()):
                await self._request(track, case)

        async with asyncio.TaskGroup() as group:
            for number in range(0 if rate else workers):
                group.create_task(work(number))
            while rate and (case := take(due := start + sent / rate)):
                await asyncio.sleep(due - time.perf_counter())
                group.create_task(self._request(track, case, due=due))
        track.left_s -= sent / rate + 1e-9 if rate else time.perf_counter() - start

    async def _request(
        self, track: _Track, case: Named, warmup: bool = False, due: float | None = None
    ) -> None:
        number = next(self._numbers)
        for try_number in itertools.count(1):
            begun = time.perf_counter()
            attempt = ProbeAttempt(Request(new_request_id()), due or begun)
            track.in_flight += 1
            in_flight = track.in_flight
            failure = await self._send(track.prober, case, attempt)
            track.in_flight -= 1
            figures: dict[str, Any] = {"total_ms": None if failure else attempt.ms()} | attempt.figures
            figures |= self._doubts(attempt)
            stale_ms = attempt.exchange.stale_ms
            self.on_record(
                RequestRecord(
                    **track.level.model_dump(),
                    **hide_keys(figures),
                    request=number,
                    request_id=attempt.request.request_id,
                    target=track.target.name,
                    prompt=hide_keys(case.name),
                    ok=failure is None,
                    warmup=warmup or attempt.was_trial,
                    attempt=try_number,
                    error=str(failure) if failure else None,
                    error_kind=failure.kind if failure else None,
                    status=attempt.exchange.status,
                    start_ms=round((attempt.start - self.origin) * 1000 + (stale_ms or 0), 2),
                    queue_ms=round((begun - attempt.start) * 1000, 2),
                    stale_ms=stale_ms,
                    in_flight=in_flight,
                    connect_ms=attempt.exchange.connect_ms,
                    elapsed_ms=attempt.ms(),
                    server=attempt.exchange.server,
                )
            )
            if failure is None:
                self._has_worked.add(track.target.name)
                return
            if attempt.was_trial:
                await self._request(track, case, warmup)
                return
            last = try_number > self.plan.retries
            hopeless = isinstance(failure, SetupError) or (last and failure.kind == "unreachable")
            if hopeless and track.target.name not in self._has_worked:
                raise InputError(f"{track.target.name}: {failure}")
            if last:
                return
            due = None
            await asyncio.sleep(min(_RETRY_WAIT_S * 2 ** min(try_number - 1, 8), _MAX_RETRY_WAIT_S))

    async def _send(self, prober: Prober[Any], case: Named, attempt: ProbeAttempt) -> ServiceError | None:
        try:
            async with asyncio.timeout(self.plan.timeout_s + prober.seconds_to_send(case)):
                await prober.ask(case, attempt)
        except ServiceError as error:
            return error
        except TimeoutError:
            said = f". Before that, {attempt.exchange.last_error}" if attempt.exchange.last_error else ""
            return ServiceError(
                f"timed out after {self.plan.timeout_s:g} s: {prober.server.name} {attempt.state}{said}",
                "timeout",
            )
        except Exception as error:
            return ServiceError(own_failure(error, "the probe").message, "exception")
        return None

    def _doubts(self, attempt: ProbeAttempt) -> dict[str, Any]:
        """A record's fields for a stall of this process. A refusal is the server's all the same."""
        stall_ms = self._watch.stall_ms_since(attempt.start)
        if stall_ms is None or (attempt.exchange.status or 0) >= 400:
            return {}
        return {
            "doubts": [f"Turnscope's own process stalled for {stall_ms:,.0f} ms during this request."],
            "left_out": "stall" if stall_ms >= SPOILING_STALL_MS else None,
        }
