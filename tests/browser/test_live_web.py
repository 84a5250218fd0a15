"""`live --web` in Chromium, whose fake microphone plays a file."""

import urllib.error
import urllib.request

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
        expect(page.locator("#turns h3")).to_have_count(2, **PATIENT)
        expect(page.locator("#turns .waterfall").first).to_contain_text("llm")
        expect(page.locator("#figure-turns")).to_have_text("2")
        page.click("#hang-up")
        printed, _ = call.communicate(timeout=60)
        with page.context.expect_page() as opened:
            page.click("#report")
        opened.value.click("#overview [data-turn='1']")
        expect(opened.value.locator("#turn-title")).to_contain_text("Turn 1: interrupted")
        check_everywhere(page)
    run = open_run(tmp_path / "run")
    first, second = run.records
    assert (call.returncode, run.manifest.status, "Turn 2  answered" in printed) == (0, "complete", True)
    assert (first.outcome, first.barge_in.onset_ms) == ("interrupted", second.speech_start_ms)
    heard = [start for start, _ in agent_sounds(run.folder / "call.wav", gap_ms=1000)]
    assert heard == [first.first_audio_ms, second.first_audio_ms]
    cli("replay", run.folder, "--preset", "sim", *set_flags(AGENT), "--out", tmp_path / "again")
    assert [one.outcome for one in open_run(tmp_path / "again").records] == ["interrupted", "answered"]


def test_strangers_and_a_refused_microphone_change_nothing_and_a_closed_tab_loses_nothing(tmp_path):
    with web_call(tmp_path / "run", AGENT[1:]) as call:
        for origin in (None, "https://example.com", "http://127.0.0.1:1"):
            with pytest.raises(InvalidStatus, match="403"):
                connect(f"{call.url.replace('http', 'ws')}call", origin=origin, proxy=None)
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen(urllib.request.Request(call.url, headers={"Host": "example.com"}))
        with open_page(["--use-fake-device-for-media-stream", "--deny-permission-prompts"]) as page:
            page.goto(call.url)
            page.click("#start")
            expect(page.locator("#message")).to_contain_text("The microphone was refused", **PATIENT)
            expect(page.locator("#start")).to_be_visible()
        assert "gave no microphone" in call.stderr.readline()
        assert not (tmp_path / "run").exists()
        with open_page(microphone(tmp_path / "mic.wav", 4.0, QUESTION, 60.0)) as page:
            page.goto(call.url)
            page.click("#start")
            expect(page.locator("#turns h3")).to_have_count(1, **PATIENT)
            second = page.context.new_page()
            second.goto(call.url)
            second.click("#start")
            expect(second.locator("#message")).to_contain_text("Another tab has this call", **PATIENT)
            page.close()
            _, warned = call.communicate(timeout=60)
    assert (call.returncode, "The page was closed" in warned) == (0, True)
    assert open_run(tmp_path / "run").records[0].outcome == "answered"
    assert (tmp_path / "run/report.html").exists()
