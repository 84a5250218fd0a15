"""Each kind of page, as a reader meets it: at both widths, light and dark, and by its links."""

import shutil
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import check_everywhere
from tests.support.marks import marks_of
from tests.support.running import QUESTION, ROOT, cli
from tests.support.runs import stored_run
from turnscope.instrumentation.records.request_record import RequestRecord
from turnscope.instrumentation.stats.health import Health
from turnscope.instrumentation.telemetry.outlets import NO_OUTLETS
from turnscope.results.opening import open_load
from turnscope.results.probe import ProbeManifest, ProbeWriter

SAMPLES = ROOT / "tests/samples"


def sample(name, folder, *flags):
    shutil.copytree(SAMPLES / name, folder, dirs_exist_ok=True)
    assert cli("report", folder, *flags).returncode < 2
    return folder / "report.html"


def call(folder):
    return sample("format-1", folder, "--budget", "latency.p95=1")


def failing_call(folder):
    stored_run(folder, marks_of({}, None, {"llm": 900}), seconds=20)
    cli("report", folder)
    return folder / "report.html"


def recording(folder):
    cli("analyze", SAMPLES / "format-1/call.wav", "--out", folder)
    return folder / "report.html"


def recordings(folder):
    (folder / "in").mkdir()
    for name in ("2026-01-02 a call with quite a long name.wav", "2026-01-05.wav"):
        shutil.copy(SAMPLES / "format-1/call.wav", folder / "in" / name)
    shutil.copy(QUESTION.audio, folder / "in/mono.flac")
    cli("analyze", folder / "in", "--out", folder / "out")
    return folder / "out/report.html"


def comparison(folder):
    for name, delays in (("a run", {}), ("b#run", {"llm": 400})):
        stored_run(folder / name, marks_of(*[delays] * 4), seconds=25)
    assert cli("compare", folder / "a run", folder / "b#run").returncode == 1
    return folder / "b#run/compare.html"


def refused_probe(folder):
    targets = [{"name": "m", "model": "m"}]
    writer = ProbeWriter(folder, ProbeManifest(command="probe llm", targets=targets), NO_OUTLETS)
    for n in range(20):
        own = {"ok": True, "first_sentence_ms": 99 + n} if n % 10 == 0 else {"ok": False, "error": "HTTP 429"}
        level = {"concurrency": 1 if n < 10 else 8, "request": n, "start_ms": 200 * n, "elapsed_ms": 120}
        writer.add(RequestRecord(request_id=f"{n + 1:032x}", target="m", prompt="p", **level, **own))
    writer.finish(True, {})
    cli("report", folder)
    return folder / "report.html"


def sweep(folder):
    return sample("format-1-sweep", folder)


def load(folder):
    return sample("format-1-load", folder, "--budget", "latency.p95=100")


@pytest.mark.parametrize(
    "make", [call, failing_call, recording, recordings, comparison, refused_probe, sweep, load]
)
def test_a_page_reads_well_everywhere_and_each_of_its_links_leads_somewhere(make, tmp_path, page):
    page.goto(make(tmp_path).as_uri())
    check_everywhere(page)
    links = page.eval_on_selector_all(
        "a", "(all) => all.map((a) => new URL(a.getAttribute('href'), location).href)"
    )
    for link in dict.fromkeys(link for link in links if link.startswith("file:")):
        page.goto("about:blank")
        page.goto(link)
        anchor = unquote(urlsplit(link).fragment)
        if anchor.startswith("turn-"):
            expect(page.locator("#turn-title")).to_contain_text(f"Turn {anchor.split('-')[1]}:")
        elif len(anchor) == 32:
            expect(page.locator("#words")).to_contain_text(anchor)
        else:
            expect(page.locator(f"#{anchor}" if anchor else "h1")).to_be_visible()
    assert links or make is recording


def test_a_recordings_page_names_its_file_and_claims_no_stages(tmp_path, page):
    page.goto(recording(tmp_path).as_uri())
    text = page.locator("main").inner_text()
    assert "call.wav" in page.title()
    assert [word for word in ("llm", "other", "Hardware", "Health") if word in text.split()] == []
    expect(page.locator("#badges")).to_contain_text("estimated")


def test_a_probes_failures_come_first_and_are_in_its_curve(tmp_path, page):
    page.goto(refused_probe(tmp_path).as_uri())
    headline = page.locator("h1").inner_text()
    assert headline.startswith("18 of 20 requests failed.")
    assert ("1 at once" in headline, "8 at once" in headline) == (True, True)
    assert page.locator("#failures").bounding_box()["y"] < 400
    curve = page.locator("section", has_text="% of all requests")
    assert [text.rpartition(", ")[2] for text in curve.locator("circle title").all_text_contents()] == [
        "10",
        "10",
    ]


def test_a_saturated_load_claims_neither_that_it_met_its_budget_nor_that_it_missed(tmp_path, page):
    shutil.copytree(SAMPLES / "format-1-load", tmp_path, dirs_exist_ok=True)
    manifest = open_load(tmp_path).manifest
    late = Health(valid=False, reasons=["audio was late"], pacing_lag_p99_ms=90, frame_age_p99_ms=90)
    manifest.model_copy(update={"health_by_level": dict.fromkeys(manifest.levels, late)}).save(tmp_path)
    cli("report", tmp_path, "--budget", "latency.p95=9000")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("h1")).to_contain_text("No level could be judged")
    assert set(page.locator("#budgets tbody td:last-child").all_inner_texts()) == {"not judged"}
    assert page.locator("line.budget").count() == 1
