import csv
import io

import pytest
from playwright.sync_api import expect

from tests.support.marks import caller, changed, reply, until
from tests.support.running import cli
from tests.support.runs import stored_run
from turnscope.core.errors import InputError
from turnscope.instrumentation.marks.kinds import Cancel, SpeechStart, SttEnd
from turnscope.results.reader import open_run
from turnscope.views.call_page import write_report

HOSTILE = '=1+1;@x</script><img src=x onerror="document.title=1"> {{7*7}} 你好'


@pytest.fixture
def run(tmp_path):
    failed = changed(until(reply(3, 10_000), SttEnd), SttEnd, status="failed", error=HOSTILE)
    barge_in = [SpeechStart(at_ms=3305), Cancel(at_ms=3310, attempt=1), caller(3200, 5000)]
    first = [caller(1000, 2000), *reply(1, 2000, sounds_for_ms=580), *barge_in]
    return stored_run(
        tmp_path, [*first, *reply(2, 5000, llm=900, text=HOSTILE), caller(9000, 10_000), *failed]
    )


def test_clicking_a_turn_plays_it_and_shows_its_stages_words_and_link(run, page):
    page.goto(write_report(run).as_uri())
    expect(page.locator("#turn-title")).to_have_text("Turn 2: answered, 1,420 ms")
    expect(page.locator("#words dd").first).to_have_text(HOSTILE)
    page.click("#overview [data-turn='1']")
    expect(page.locator("#turn-title")).to_have_text("Turn 1: interrupted, 750 ms")
    shown = page.locator("#waterfall text").all_text_contents()
    assert shown[:6] == ["vad", "210 ms", "stt", "150 ms", "llm", "230 ms"]
    link = f"http://127.0.0.1:16686/trace/{run.records[0].request_id}"
    expect(page.locator("#words a")).to_have_attribute("href", link)
    page.wait_for_function("() => audio.currentTime > 0.8 && audio.duration > 13.9")
    page.click("#failures button")
    expect(page.locator("#turn-title")).to_have_text("Turn 3: failed")
    page.click("#by-turn [data-turn='2']")
    page.wait_for_function("() => audio.played.length > 1")
    expect(page.locator("#barge-ins")).to_contain_text("130")
    expect(page.locator("#shares")).to_contain_text("0 within 500 ms, 1 within 800 ms, 2 within 1,500 ms")
    assert (page.locator("img").count(), page.title().endswith("Turnscope")) == (0, True)
    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def test_a_run_with_no_turns_still_has_a_page(tmp_path, page):
    page.goto(write_report(stored_run(tmp_path, [], seconds=1)).as_uri())
    expect(page.locator("h1")).to_have_text("No turn was answered")


def test_a_ten_minute_calls_page_is_under_10_mb(tmp_path):
    marks = [
        mark
        for number, at_ms in enumerate(range(1000, 595_000, 5000), 1)
        for mark in (caller(at_ms, at_ms + 1000), *reply(number, at_ms + 1000))
    ]
    assert 2e6 < write_report(stored_run(tmp_path, marks, seconds=600)).stat().st_size < 10e6


def test_csv_holds_the_figures_and_no_formula(run):
    first, second, third = csv.DictReader(
        io.StringIO(cli("report", run.folder, "--csv").stdout.lstrip("\ufeff"))
    )
    assert (first["latency_ms"], first["llm_ms"], first["stop_ms"]) == ("750.0", "230.0", "130.0")
    assert (second["transcript"], third["latency_ms"]) == (f"'{HOSTILE}", "")


def test_a_folder_from_a_later_version_is_refused(run):
    run.manifest.model_copy(update={"format": 99}).save(run.folder)
    with pytest.raises(InputError, match="Upgrade"):
        open_run(run.folder)
