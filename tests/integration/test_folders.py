"""Who can read a run folder, and who can write one."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.support.running import QUESTION, cli
from turnscope import InputError
from turnscope.results.folders import make_folder, sole_writer

REPLAY = ("replay", QUESTION.audio, "--preset", "sim")


def open_to_others(folder):
    return [path for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077]


def test_a_run_is_private_and_stays_so_when_it_is_written_again(tmp_path):
    (out := tmp_path / "made before").mkdir(0o755)
    assert cli(*REPLAY, "--out", out).returncode == 0
    assert cli("report", out).returncode == 0
    cli("compare", out, out)
    assert {"report.html", "call.wav", "compare.html"} <= {path.name for path in out.iterdir()}
    assert (open_to_others(out), list(out.glob(".*"))) == ([], [])


def test_runs_ignores_itself_in_git(tmp_path):
    cli(*REPLAY, cwd=tmp_path)
    assert (tmp_path / "runs/.gitignore").read_text() == "*\n"


def test_junit_and_markdown_go_through_links_and_pipes(tmp_path):
    cli(*REPLAY, "--out", tmp_path / "run")
    (tmp_path / "link.md").symlink_to(target := tmp_path / "summary.md")
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    cli("report", tmp_path / "run", "--markdown", tmp_path / "link.md", "--junit", pipe)
    assert ((tmp_path / "link.md").is_symlink(), "wait" in target.read_text()) == (True, True)
    assert (stat.S_ISFIFO(pipe.stat().st_mode), b"<testsuite" in os.read(reader, 10_000)) == (True, True)
    os.close(reader)


def test_of_many_that_want_one_new_folder_only_one_gets_it(tmp_path):
    def claim(_):
        with suppress(InputError):
            return make_folder(tmp_path / "out")

    with ThreadPoolExecutor(8) as pool:
        assert len(list(filter(None, pool.map(claim, range(8))))) == 1


def test_a_sweep_that_is_being_written_is_refused(tmp_path):
    sweep = ("sweep", *REPLAY[1:], "--vary", "llm.latency_ms=100,200", "--out", tmp_path)
    assert cli(*sweep).returncode == 0
    assert open_to_others(tmp_path) == []
    with sole_writer(tmp_path):
        second = cli(*sweep)
    assert (second.returncode, "Another command is writing" in second.stderr) == (2, True)
    assert cli(*sweep).returncode == 0
