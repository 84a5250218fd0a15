"""`live --web` in Chromium, whose fake microphone plays a file."""

import json
import re
import signal
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import urlsplit

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.browser import check_everywhere, open_page
from tests.support.running import INTERRUPTION, QUESTION, agent_sounds, cli, set_flags
from tests.support.web_call import ALLOWED, web_call
from turnscope.results.reader import open_run

LONG = (
    "Rome is a city that is full of history, and there is a great deal to see there in a week or in a year."
)
AGENT = [f'llm.replies=["{LONG}"]', "llm.reply=Of course.", "vad.provider=silero", "turn.silence_ms=600"]
PATIENT = {"timeout": 90_000}
# Turnscope, whose STT takes until a file exists to load.
SLOW_TO_LOAD = """
import asyncio, os, sys
from turnscope.cli.main import main
from turnscope.pipeline.providers.simulated import SimulatedStt
loaded = sys.argv.pop(1)
async def warm_up(self):
    while not os.path.exists(loaded):
        await asyncio.sleep(0.05)
SimulatedStt.warm_up = warm_up
main()
"""
# Keeps each state of the Now panel, so that no assertion has to catch a moment.
KEEP_MOMENTS = """() => {
  const read = () => ["floor", "caller-words", "agent-words"].map((id) => byId(id).textContent);
  window.moments = [];
  const observer = new MutationObserver(() => moments.push(read()));
  observer.observe(byId("now"), { subtree: true, childList: true });
}"""
# A muted microphone, in a browser that does not state its delay.
MUTE_AND_HIDE_DELAY = """() => {
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  navigator.mediaDevices.getUserMedia = async (wanted) => {
    const stream = await open(wanted);
    stream.getAudioTracks()[0].enabled = false;
    return stream;
  };
  delete MediaStreamTrack.prototype.stats;
  MediaStreamTrack.prototype.getSettings = () => ({});
}"""


def microphone(path, *parts):
    """Chromium's flags for one that plays these clips and seconds of silence."""
    pieces = [
        np.zeros(int(one * 16_000)) if isinstance(one, float) else soundfile.read(one.audio)[0]
        for one in parts
    ]
    audio = np.concatenate(pieces)
    soundfile.write(path, audio + np.random.default_rng(0).normal(0, 3e-4, len(audio)), 16_000)
    return [
        *ALLOWED,
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={path}%noloop",
    ]


def test_a_reply_a_barge_in_and_a_whole_run_that_replays(tmp_path):
    flags = microphone(tmp_path / "mic.wav", 4.0, QUESTION, 3.5, INTERRUPTION, 60.0)
    with web_call(tmp_path / "run", AGENT) as call, open_page(flags) as page:
        page.goto(call.url)
        page.click("#start")
        expect(page.locator("#agent-words")).to_contain_text("Rome is", **PATIENT)
        expect(page.locator("#caller-words")).not_to_be_empty()
        # It scrolls, and presses no button.
        page.keyboard.press("Space")
        expect(page.locator("#turns h3")).to_have_count(2, **PATIENT)
        expect(page.locator("#turns .waterfall").first).to_contain_text("llm")
        expect(page.locator("#figure-turns")).to_have_text("2")
        page.click("#hang-up")
        with page.context.expect_page(**PATIENT) as opened:
            page.click("#report", **PATIENT)
        page.close()
        opened.value.reload()
        opened.value.click("#overview [data-turn='1']")
        expect(opened.value.locator("#turn-title")).to_contain_text("Turn 1: interrupted")
        assert opened.value.url.startswith(f"{call.url}runs/")
        call.send_signal(signal.SIGINT)
        printed, _ = call.communicate(timeout=60)
    run = open_run(tmp_path / "run")
    first, second = run.records
    assert (call.returncode, run.manifest.status, "Turn 2  answered" in printed) == (0, "complete", True)
    assert (first.outcome, first.barge_in.onset_ms) == ("interrupted", second.speech_start_ms)
    heard = [start for start, _ in agent_sounds(run.folder / "call.wav", gap_ms=1000)]
    assert heard == [first.first_audio_ms, second.first_audio_ms]
    cli("replay", run.folder, "--preset", "sim", *set_flags(AGENT), "--out", tmp_path / "again")
    assert [one.outcome for one in open_run(tmp_path / "again").records] == ["interrupted", "answered"]


@contextmanager
def zipkin():
    """Its address, and the IDs of the traces that it has taken."""
    taken = set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            spans = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            taken.update(span["traceId"] for span in spans)
            self.send_response(202)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", taken
        server.shutdown()


def change(page, **settings):
    page.click("#tuning summary")
    for key, value in settings.items():
        page.fill(f"[name='{key.replace('_', '.', 1)}']", value)


def test_three_calls_in_a_row_with_changes_between_them(tmp_path):
    flags = microphone(tmp_path / "mic.wav", 3.0, QUESTION, 5.0, QUESTION, 60.0)
    agent = [
        *AGENT[1:],
        "greeting.text=Hello.",
        "filler.after_ms=800",
        "filler.text=Well.",
        "llm.latency_ms=1200",
    ]
    program = sys.executable, "-c", SLOW_TO_LOAD, tmp_path / "loaded"
    with (
        zipkin() as (collector, taken),
        web_call(tmp_path / "run", agent, "--zipkin", collector, program=program) as call,
        open_page(flags) as page,
    ):
        cards, turns = page.locator("#calls article"), page.locator("#turns section")
        for _ in range(2):
            page.goto(call.url)
            page.click("#start", **PATIENT)
            expect(page.locator("#floor")).to_have_text("Loading models")
        page.evaluate(KEEP_MOMENTS)
        (tmp_path / "loaded").touch()
        expect(turns).to_have_count(2, **PATIENT)
        page.click("#hang-up")
        expect(cards).to_have_count(1, **PATIENT)
        moments = page.evaluate("moments")
        assert {"Hello.", "Well.", "Of course."} <= {said for _, _, said in moments}
        # The second question waits beside an empty line, and not beside the first one's reply.
        answered = next(at for at, (_, _, said) in enumerate(moments) if said == "Of course.")
        assert "" in {said for _, heard, said in moments[answered:] if heard}

        change(page, llm_latency_ms="-1")
        page.click("#replay")
        expect(page.locator("#message.failed")).to_contain_text("latency_ms is -1", **PATIENT)
        page.click("#tuning summary")
        change(page, llm_latency_ms="50", filler_after_ms="", llm_system_prompt="Be <b>brief</b>.")
        page.click("#replay")
        expect(page.locator("#call-title")).to_have_text("Call 2, a replay of call 1", **PATIENT)
        expect(cards).to_have_count(2, **PATIENT)
        expect(cards.last).to_contain_text("llm.latency_ms: 1200 → 50")
        expect(cards.last).to_contain_text("Be <b>brief</b>.")
        expect(page.locator("#unlike")).to_be_visible()

        change(page, llm_failure_rate="1")
        page.click("#start")
        expect(page.locator("#call-title")).to_have_text("Call 3", **PATIENT)
        expect(page.locator("#figure-median")).to_have_text("-")
        expect(page.locator("#turns .trouble").last).to_contain_text("simulated failure", **PATIENT)
        expect(page.locator("#turns")).not_to_contain_text("Of course.")
        expect(page.locator("#agent-words")).to_be_empty()
        page.click("#hang-up")
        expect(cards).to_have_count(3, **PATIENT)
        expect(cards.last).to_have_class("bad")
        expect(page.locator("#flags")).to_contain_text("--set llm.latency_ms=50 --set llm.failure_rate=1")
        runs = [open_run(tmp_path / name) for name in ("run", "run-2", "run-3")]
        request_id = runs[2].records[0].request_id
        expect(turns.last).to_contain_text(request_id)
        expect(turns.last.get_by_role("link")).to_have_attribute("href", re.compile(f"/trace/{request_id}$"))
        for card, run in zip(cards.all(), runs, strict=True):
            report, traces = (link.evaluate("one => one.href") for link in card.get_by_role("link").all())
            assert page.request.get(report).body() == (run.folder / "report.html").read_bytes()
            assert run.manifest.conversation_id in traces
        expect(cards.first).to_contain_text(f"{runs[0].summary.answer_ms.p50:,.0f}")
        check_everywhere(page)
        call.send_signal(signal.SIGINT)
        call.communicate(timeout=60)
        expect(page.locator("#floor")).to_have_text("Turnscope has ended")
    assert call.returncode == 1
    assert taken == {record.request_id for run in runs for record in run.records}
    assert [run.manifest.settings["llm"]["latency_ms"] for run in runs] == [1200, 50, 50]
    assert (len(runs[1].records), runs[1].summary.filler_turns) == (2, 0)


def test_strangers_change_nothing_and_each_trouble_is_explained_on_the_page(tmp_path):
    with web_call(tmp_path / "run", AGENT[1:]) as call:
        for origin in (None, "https://example.com", "http://127.0.0.1:1"):
            for path in ("call", "board"):
                with pytest.raises(InvalidStatus, match="403"):
                    connect(call.url.replace("http", "ws") + path, origin=origin, proxy=None)
        with open_page(["--use-fake-device-for-media-stream", "--deny-permission-prompts"]) as page:
            page.goto(call.url)
            page.click("#start")
            expect(page.locator("#message")).to_contain_text("The microphone was refused", **PATIENT)
            expect(page.locator("#start")).to_be_visible()
        assert "gave no microphone" in call.stderr.readline()
        assert not (tmp_path / "run").exists()
        with open_page(microphone(tmp_path / "mic.wav", 2.0, QUESTION, 60.0)) as page:
            reload_in_mid_call(page, call.url)
            report = page.locator("#report").evaluate("one => one.href")
            with pytest.raises(urllib.error.HTTPError, match="403"):
                urllib.request.urlopen(urllib.request.Request(report, headers={"Host": "example.com"}))
            audio = page.request.get(report.replace("report.html", "call.wav"))
            assert (audio.status, audio.headers["cross-origin-resource-policy"]) == (200, "same-origin")
            for name in ("run.json", "..%2Fmic.wav"):
                assert page.request.get(report.replace("report.html", name)).status == 404
            lose_a_silent_stream(page)
            page.click("#start")
            expect(page.locator("#call-title")).to_have_text("Call 3", **PATIENT)
            call.kill()
            lost = f"was lost. The call so far is in {tmp_path / 'run-3'}, and turnscope report"
            expect(page.locator("#message")).to_contain_text(lost, **PATIENT)
            call.wait()
            call_another_command(page, tmp_path / "next", urlsplit(call.url).port)
    assert open_run(tmp_path / "run").records[0].outcome == "answered"
    assert not open_run(tmp_path / "run").manifest.notes
    for words in ("only digital silence", "does not state its microphone"):
        assert words in (tmp_path / "run-2/report.html").read_text()


def reload_in_mid_call(page, url):
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    page.goto(url)
    page.click("#start")
    expect(page.locator("#turns h3")).to_have_count(1, **PATIENT)
    expect(page.locator("#notes")).to_be_empty()
    second = page.context.new_page()
    second.goto(url)
    expect(second.locator("#notes")).to_contain_text("Another tab has this call", **PATIENT)
    expect(second.locator("#start")).to_be_hidden()
    second.close()
    page.reload()
    expect(page.locator("#message")).to_contain_text("ended the call. Call 1 is saved in", **PATIENT)
    expect(page.locator("#turns h3")).to_have_count(1)
    expect(page.locator("#report")).to_be_visible()
    assert asked == ["beforeunload"]


def lose_a_silent_stream(page):
    page.evaluate(MUTE_AND_HIDE_DELAY)
    page.click("#start")
    expect(page.locator("#notes")).to_contain_text("does not state its microphone's delay", **PATIENT)
    expect(page.locator("#notes")).to_contain_text("only digital silence", **PATIENT)
    page.evaluate("call.context.suspend()")
    expect(page.locator("#message.failed")).to_contain_text("The browser stopped sending audio", **PATIENT)
    expect(page.locator("#verdict.bad")).to_contain_text("Call 2 ended with an error")


def call_another_command(page, folder, port):
    with web_call(folder, (), "--duration", "0.5", port=port) as call:
        page.click("#connect")
        expect(page.locator("#start")).to_have_text("Start the call", **PATIENT)
        expect(page.locator("#calls article, #turns section")).to_have_count(0)
        page.click("#start")
        # With --duration it ends by itself, as a script expects.
        assert call.wait(timeout=60) == 0
        expect(page.locator("#message")).to_contain_text(f"Call 1 is saved in {folder}")
