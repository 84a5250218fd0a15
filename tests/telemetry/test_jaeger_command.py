"""`turnscope jaeger`: with a real Jaeger 1, and with stand-ins for Jaeger 2 and its download."""

import hashlib
import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.support.jaeger import fetch, jaeger_page, real_jaeger
from tests.support.marks import marks_of, spans_of
from tests.support.running import ROOT, TURNSCOPE, cli, wait_until
from tests.support.runs import stored_run
from tests.support.servers import Server
from turnscope.core.errors import InputError
from turnscope.core.notices import Notice
from turnscope.instrumentation.marks.kinds import CallEnd
from turnscope.jaeger import process, program
from turnscope.jaeger.feeding import Feeder
from turnscope.jaeger.following import Follower
from turnscope.jaeger.query import Query
from turnscope.results.manifest import Manifest
from turnscope.results.writer import RunWriter


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return path


def is_gone(one):
    with suppress(psutil.NoSuchProcess):
        return one.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def command(folder, *arguments):
    """Gives the process, the address that it opened in the browser, and what it had started by then."""
    opened = folder / "opened"
    env = os.environ | {
        "PATH": str(real_jaeger().parent),
        "TMPDIR": str(folder),
        "BROWSER": str(script(folder / "browser", f'echo "$1" > {opened}')),
        # With these, Jaeger would not start.
        "SPAN_STORAGE_TYPE": "nothing",
        "COLLECTOR_ZIPKIN_HOST_PORT": "nowhere",
    }
    arguments = [TURNSCOPE, "jaeger", *arguments, "--port", "0"]
    with subprocess.Popen(arguments, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as own:
        try:
            url = wait_until(
                lambda: own.poll() is not None or (opened.exists() and opened.read_text().strip())
            )
            assert own.poll() is None
            yield own, url, psutil.Process(own.pid).children(recursive=True)
        finally:
            own.kill()


def test_one_command_puts_the_slowest_turn_on_screen_on_loopback_and_leaves_nothing_running(tmp_path):
    marks, settings = marks_of({}, {"llm": 900}, {}), {"llm": {"provider": "openai", "model": "m"}}
    run = stored_run(tmp_path / "run", marks, seconds=20, epoch_ns=time.time_ns(), settings=settings)
    cli("report", run.folder)
    with command(tmp_path, "run") as (own, url, started):
        assert url.endswith(f"/trace/{run.records[1].request_id}")
        with jaeger_page() as page:
            page.goto(url)
            page.locator(".endpoint-name", has_text=re.compile("^llm$")).click()
            assert "voice_turn" in page.locator("h1").inner_text()
            assert "900ms" in page.locator(".detail-info-wrapper").inner_text()
            assert "cause=m" in "".join(
                page.locator(".AccordianKeyValues--summaryItem").first.inner_text().split()
            )
        bound = [
            one
            for each in (psutil.Process(own.pid), *started)
            if not is_gone(each)
            for one in each.net_connections()
        ]
        assert {one.laddr.ip for one in bound} == {"127.0.0.1"}
        assert {one.type for one in bound} == {socket.SOCK_STREAM, socket.SOCK_DGRAM}
        own.send_signal(signal.SIGINT)
        assert (own.wait(60), all(map(is_gone, started))) == (0, True)
        assert "Sent 3 traces" in own.stdout.read()
    assert url in (run.folder / "report.html").read_text()


def test_it_follows_a_call_in_progress_and_jaeger_dies_with_it(tmp_path):
    marks = sorted(marks_of({}, {}, {}, {}), key=lambda mark: mark.at_ms)
    (folder := tmp_path / "runs/watch/call-1").mkdir(parents=True)
    with command(tmp_path) as (own, ui, started):
        writer = RunWriter(folder, Manifest(command="live", epoch_ns=time.time_ns() - 10**11))

        def held():
            found = fetch(f"{ui}/api/traces?service=turnscope")["data"]
            return {trace["traceID"].zfill(32): len(trace["spans"]) for trace in found}

        for mark in marks[: len(marks) * 3 // 4]:
            writer.mark(mark)
        assert len(wait_until(held)) < 4
        for mark in (*marks[len(marks) * 3 // 4 :], CallEnd(at_ms=30_000)):
            writer.mark(mark)
        expected = {record.request_id: len(spans_of(record)) for record in writer.finish().records}
        wait_until(lambda: held() == expected)
        assert [fetch(f"{ui}/api/services")["data"], len(expected)] == [["turnscope"], 4]
        own.kill()
        wait_until(lambda: all(map(is_gone, started)))
    assert (len(started) >= 2, fetch(f"{ui}/api/services")) == (True, None)


def test_a_port_that_is_taken_and_a_run_with_no_turns_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(real_jaeger().parent))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("jaeger", "--no-open", "--port", taken.getsockname()[1], cwd=tmp_path)
    assert (result.returncode, "Choose another --port" in result.stderr) == (2, True)
    stored_run(tmp_path, [])
    assert "has no turns" in cli("jaeger", tmp_path, "--port", 0).stderr


def test_a_jaeger_that_ends_or_listens_beyond_loopback_is_an_error(tmp_path, monkeypatch):
    broken = program.Program(script(tmp_path / "jaeger", "echo 'bad key' >&2; exit 3"), 2)
    with pytest.raises(InputError, match="status 3: bad key"), process.running(broken, 0):
        pass
    asked = []
    monkeypatch.setattr(process, "listeners", lambda pid: asked.append(pid) or {("::", 5778)})
    script(broken.path, "exec sleep 60")
    with pytest.raises(InputError, match="beyond this machine, on :: port 5778"), process.running(broken, 0):
        pass
    assert not psutil.pid_exists(asked[0])


def new_ids(follower):
    return [trace.trace_id for folder in follower.changed() for trace in follower.new_traces(folder)]


def test_each_trace_is_followed_once_through_half_lines_copies_and_rewrites(tmp_path):
    run = stored_run(tmp_path / "runs/a", marks_of({}, {}, {}), seconds=20)
    ids, spans = [record.request_id for record in run.records], run.folder / "spans.jsonl"
    first, second, third = spans.read_text().splitlines(keepends=True)
    follower = Follower(tmp_path / "runs")
    spans.write_text(first + second[:50])
    assert (new_ids(follower), follower.changed()) == (ids[:1], [])
    spans.write_text(first + second)
    assert new_ids(follower) == ids[1:2]
    shutil.copytree(run.folder, tmp_path / "runs/copy")
    assert new_ids(follower) == []
    spans.write_text("{}\n" + third + first + second)
    with pytest.warns(Notice, match="damaged line"):
        assert new_ids(follower) == ids[2:]
    shutil.rmtree(tmp_path / "runs")
    assert new_ids(follower) == []


def test_released_folders_of_every_kind_are_followed_with_todays_spans(tmp_path):
    follower = Follower(shutil.copytree(ROOT / "tests/samples", tmp_path / "runs"))
    traces = [trace for folder in follower.changed() for trace in follower.new_traces(folder)]
    stored = [line for path in tmp_path.rglob("spans.jsonl") for line in path.read_text().splitlines()]
    assert {trace.trace_id for trace in traces} == {
        json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["traceId"] for line in stored
    }
    assert {"voice_turn", "turn"} & {trace.spans[0].name for trace in traces} == {"voice_turn"}


class Releases(Server):
    """As on GitHub: each file redirects to another address, and `shasum -b` wrote the sums."""

    def __init__(self, content):
        super().__init__()
        folder, archive = f"jaeger-{program.VERSION}-linux-amd64", io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as files:
            for name, data in (("example-hotrod", b"other"), ("jaeger", content)):
                entry = tarfile.TarInfo(f"{folder}/{name}")
                entry.size = len(data)
                files.addfile(entry, io.BytesIO(data))
        self.archive, self.sums = f"{folder}.tar.gz", f"jaeger-{program.VERSION}.sha256sum.txt"
        sums = f"{'0' * 64} *{folder}.zip\n{hashlib.sha256(archive.getvalue()).hexdigest()} *{self.archive}\n"
        self.files = {self.archive: archive.getvalue(), self.sums: sums.encode()}
        self._server.RequestHandlerClass.do_GET = lambda handler: self.get(handler)

    def get(self, handler):
        self.gets += 1
        place, _, name = handler.path.rpartition("/")
        if place == f"/v{program.VERSION}" and name in self.files:
            handler.send_response(302)
            handler.send_header("Location", f"/assets/{name}")
            handler.send_header("Content-Length", "0")
            handler.end_headers()
        else:
            handler.reply(*((200, self.files[name]) if place == "/assets" else (404,)))


@pytest.fixture
def releases(tmp_path, monkeypatch):
    stand_in = f'#!/bin/sh\nexec {sys.executable} -P {ROOT}/tests/support/jaeger_2.py "$@"\n'
    with Releases(stand_in.encode()) as server:
        monkeypatch.setattr(program, "RELEASES", server.url)
        monkeypatch.setattr(program.platform, "system", lambda: "Linux")
        monkeypatch.setattr(program.platform, "machine", lambda: "x86_64")
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        yield server


def test_the_release_is_announced_downloaded_once_and_sent_otlp(tmp_path, releases):
    said = []
    found = program.find_program(lambda line: said.append((releases.gets, line)))
    assert (program.find_program(said.append), releases.gets) == (found, 4)
    ((gets_before, line),) = said
    assert (gets_before, f"{releases.url}/v{program.VERSION}/{releases.archive}" in line) == (0, True)
    assert f"jaeger:{program.VERSION}" in (ROOT / "compose.yaml").read_text()
    run = stored_run(tmp_path / "run", marks_of({}))
    with process.running(found, 0) as jaeger, Query(jaeger.ui) as query:
        (sent,) = Feeder(jaeger, query).send(run.traces())
        assert query.spans_of(sent) == len(spans_of(run.records[0]))


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("archive", b"damaged", "does not have its release's SHA-256 sum"),
        ("sums", b"<html>", "gives no SHA-256 sum"),
        ("archive", None, "HTTP 404"),
    ],
)
def test_a_download_that_is_not_right_keeps_nothing(tmp_path, releases, file, content, cause):
    name = getattr(releases, file)
    releases.files = {key: data for key, data in (releases.files | {name: content}).items() if data}
    with pytest.raises(InputError, match=f"{cause}.*on the PATH"):
        program.find_program(print)
    assert not (tmp_path / "cache").exists()


def test_a_jaeger_on_the_path_is_used_and_the_newer_first(tmp_path, releases):
    for name, major in (("jaeger-all-in-one", 1), ("jaeger", 2)):
        own = script(tmp_path / name, "")
        assert (program.find_program(print), releases.gets) == (program.Program(own, major), 0)
