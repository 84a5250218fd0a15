"""What `turnscope jaeger` sends, says and opens, until it is stopped."""

import os
import sys
import threading
import time
import webbrowser
from contextlib import suppress
from pathlib import Path

from turnscope.cli import console
from turnscope.cli.jaeger_links import link_pages
from turnscope.cli.presenting import show_link
from turnscope.core.errors import InputError
from turnscope.core.phrases import counted
from turnscope.core.process import on_stop_signals
from turnscope.instrumentation.stats.summary import slowest
from turnscope.instrumentation.telemetry.jaeger import trace_link
from turnscope.jaeger.feeding import Feeder
from turnscope.jaeger.following import Follower
from turnscope.jaeger.process import running
from turnscope.jaeger.program import find_program
from turnscope.jaeger.query import Query
from turnscope.results.folders import RUNS
from turnscope.results.opening import Result, open_result
from turnscope.results.probe import Probe
from turnscope.views.text import plain

_POLL_S = 1.0


def show_in_jaeger(folder: Path | None, port: int, browse: bool) -> None:
    result = open_result(folder) if folder else None
    if result and not result.records:
        raise InputError(f"{folder} has no turns, and so no traces. Name another run, or none.")
    on_stop_signals(_stop)
    with (
        suppress(KeyboardInterrupt),
        running(find_program(console.progress), port) as jaeger,
        Query(jaeger.ui) as query,
    ):
        feeder, follower = Feeder(jaeger, query), Follower(RUNS)
        _say(f"Jaeger is at {jaeger.ui}")
        if result:
            sent = feeder.send(result.traces())
            _say(f"Sent {counted(len(sent), 'trace')} from {result.folder}")
            link_pages(result, jaeger.ui)
        else:
            result, sent = _catch_up(feeder, follower)
        if result:
            show_link(result, jaeger.ui)
        if browse:
            _browse(trace_link(jaeger.ui, _first_to_see(result, sent)) if sent else jaeger.ui)
        console.progress("Ctrl-C stops it." if folder else f"Following {RUNS.absolute()}. Ctrl-C stops it.")
        while True:
            sys.stdout.flush()
            time.sleep(_POLL_S)
            jaeger.check_running()
            for run in () if folder else follower.changed():
                if sent := feeder.send(follower.new_traces(run)):
                    _say(f"Sent {counted(len(sent), 'trace')} from {run}: {trace_link(jaeger.ui, sent[-1])}")


def _catch_up(feeder: Feeder, follower: Follower) -> tuple[Result | None, list[str]]:
    """Sends what is there. Gives the latest run, and the IDs of its traces."""
    runs = {run: sent for run in follower.changed() if (sent := feeder.send(follower.new_traces(run)))}
    if not runs:
        _say(f"{RUNS}/ has no traces yet. In another terminal, try: turnscope replay --preset sim")
        return None, []
    latest = list(runs)[-1]
    traces = counted(sum(map(len, runs.values())), "trace")
    _say(f"Sent {traces} from {counted(len(runs), 'run')}. The latest is {latest}")
    with suppress(InputError):
        result = open_result(latest)
        # A call in progress, or one that was killed, opens with a last turn that has no stored trace.
        if result.manifest.status != "running":
            return result, runs[latest]
    return None, runs[latest]


def _first_to_see(result: Result | None, sent: list[str]) -> str:
    if result is None:
        return sent[-1]
    if isinstance(result, Probe):
        return max(result.records, key=lambda request: request.elapsed_ms).request_id
    record = slowest(result.records)
    return record.request_id if record else sent[0]


def _browse(url: str) -> None:
    # With no display, Python would start a text browser in this terminal.
    if sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        # Some browsers' commands return only when their window closes.
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


def _say(line: str) -> None:
    console.results().out(plain(line))


def _stop(_: int) -> None:
    raise KeyboardInterrupt
