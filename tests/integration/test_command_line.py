import json
import resource
import shutil
import signal
import subprocess
import sys
import venv
from contextlib import contextmanager
from pathlib import Path

import pytest
import soundfile

from tests.support.running import (
    QUESTION,
    ROOT,
    TURNSCOPE,
    cli,
    cli_process,
    replay_arguments,
    wait_until,
)
from turnscope.config.loading import load_settings
from turnscope.results.reader import open_run


def test_help_imports_nothing_heavy():
    code = "import sys, turnscope.cli.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pipecat", "pydantic", "rich"} & set(modules)
    assert "replay" in cli("--help").stdout


def test_replay_reads_well_piped_and_report_says_the_same(tmp_path):
    hostile = "llm.reply=[red]Hi[/] \x1b[2J <b>."
    result = cli_process(*replay_arguments(tmp_path, "--set", hostile))
    assert (result.returncode, result.stderr) == (0, "")
    assert "\x1b" not in result.stdout
    for expected in (
        "[red]Hi[/]",
        "What to change",
        "Simulated",
        "Early replies",
    ):
        assert expected in result.stdout
    assert max(len(line) for line in result.stdout.splitlines() if str(tmp_path) not in line) <= 80
    assert cli("report", tmp_path).stdout == result.stdout
    assert "####" in cli("report", tmp_path, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "\x1b[" in cli("report", tmp_path, env={"FORCE_COLOR": "1", "TERM": "xterm"}).stdout
    assert json.loads(cli("report", tmp_path, "--json").stdout)["summary"]["turns"] == 1


def test_simulated_delays_come_out_exactly_and_a_replay_repeats(tmp_path):
    runs = [json.loads(cli(*replay_arguments(tmp_path / name, "--json", turns=2)).stdout) for name in "ab"]
    first, second = ([turn["stages"] for turn in run["turns"]] for run in runs)
    assert [(stages["stt"], stages["llm"], stages["tts"]) for stages in first] == [(30, 50, 20)] * 2
    assert first == second


def test_a_failed_turn_exits_1(tmp_path):
    result = cli(*replay_arguments(tmp_path, "--json", "--set", "llm.failure_rate=1"))
    assert (result.returncode, json.loads(result.stdout)["turns"][0]["outcome"]) == (1, "failed")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["replay", "missing.wav"], "does not exist"),
        (["replay", "notes.wav"], "not a known audio format"),
        (["replay", "--set", "vad.stop_mss=1"], "Did you mean stop_ms?"),
        (["replay", "--preset", "simm"], "Did you mean sim?"),
        (["replay", "--set", "llm.model=/no/such/folder"], "neither a folder nor"),
        (["replay", "--set", "tts.model=alloy"], "neither a Piper voice"),
        (["replay", "--set", "stt.language=english"], "Did you mean en?"),
        (["replay", "--out", "."], "already holds files"),
        (["replay", "--otlp", "ftp://x"], "HTTP URL"),
        (["report", "."], "not a run folder"),
    ],
)
def test_bad_input_exits_2_with_one_message_before_any_model_loads(tmp_path, arguments, cause):
    (tmp_path / "notes.wav").write_text("These are notes, not audio.")
    result = cli(*arguments, cwd=tmp_path)
    (message,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in message
    assert [path.name for path in tmp_path.iterdir()] == ["notes.wav"]


def test_a_model_that_cannot_be_had_exits_2(tmp_path):
    env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "TURNSCOPE_CACHE": str(tmp_path)}
    result = cli("replay", QUESTION.audio, cwd=tmp_path, env=env)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)
    assert "Cannot get openai/whisper-base" in result.stderr


@contextmanager
def call_past_its_first_turn(folder):
    command = [TURNSCOPE, *map(str, replay_arguments(folder, "--repeat", "50"))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: (folder / "turns.jsonl").exists() and (folder / "turns.jsonl").stat().st_size)
            yield process
        finally:
            process.kill()


def test_ctrl_c_leaves_a_complete_folder(tmp_path):
    with call_past_its_first_turn(tmp_path) as process:
        process.send_signal(signal.SIGINT)
        assert "cut short" in process.communicate(timeout=30)[0]
    manifest = json.loads((tmp_path / "run.json").read_text())
    assert (process.returncode, manifest["status"]) == (130, "stopped")
    assert manifest["summary"]["turns"] == len((tmp_path / "spans.jsonl").read_text().splitlines()) >= 1


def test_a_killed_run_opens(tmp_path):
    with call_past_its_first_turn(tmp_path):
        pass
    with (tmp_path / "marks.jsonl").open("a") as marks:
        marks.write('{"at_ms": 12')
    first = open_run(tmp_path).records[0]
    assert first.model_dump(mode="json") == json.loads((tmp_path / "turns.jsonl").read_text().splitlines()[0])
    assert soundfile.info(tmp_path / "call.wav").duration * 1000 > first.first_audio_ms
    assert "Turn 1  answered" in cli("report", tmp_path).stdout


def test_a_disk_that_fills_keeps_the_finished_turns(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    result = cli(*replay_arguments(tmp_path, "--repeat", "50"), preexec_fn=limit_file_size)
    assert (result.returncode, "Cannot write" in result.stderr, "Traceback" in result.stderr) == (
        2,
        True,
        False,
    )
    assert open_run(tmp_path).records[0].outcome == "answered"


def test_a_reader_that_leaves_early_costs_no_turns(tmp_path):
    with subprocess.Popen(
        [TURNSCOPE, *map(str, replay_arguments(tmp_path))], stdout=subprocess.PIPE
    ) as process:
        process.stdout.close()
    assert (process.returncode, open_run(tmp_path).manifest.status) == (0, "complete")


def test_the_wheel_runs_beside_a_users_own_pipeline_py(tmp_path):
    source, bot = tmp_path / "source", tmp_path / "bot"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "*.wav", "build", "*.egg-info")
    )
    for link in filter(Path.is_symlink, (source / "turnscope").iterdir()):
        link.unlink()
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, source], check=True)
    shutil.rmtree(source)
    # The dependencies are borrowed from this environment, without its editable link to the checkout.
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(str(Path(pytest.__file__).parent.parent))
    bot.mkdir()
    for name in ("pipeline", "instrumentation", "audio_fixtures"):
        (bot / f"{name}.py").write_text("raise SystemExit('the wrong module was imported')")
    scenario = site / "turnscope/audio_fixtures/conversation" / QUESTION.audio.name
    command = [python, "-m", "turnscope", "replay", scenario, "--preset", "sim", "--set", "llm.reply=Hi."]
    assert "Turn 1  answered" in subprocess.check_output(command, cwd=bot, text=True)


def test_config_prints_a_commented_file_that_reads_back_the_same(tmp_path):
    overrides = [
        'llm.system_prompt=Say "hé"\n\\',
        "llm.fallback.provider=sim",
        "llm.parameters.a.b=[1, 2.5]",
        "budget.latency.p95=800",
    ]
    printed = cli(
        "config", "--preset", "fast", *(part for one in overrides for part in ("--set", one))
    ).stdout
    (tmp_path / "settings.toml").write_text(printed)
    assert (
        load_settings("sim", tmp_path / "settings.toml").model_dump()
        == load_settings("fast", None, overrides).model_dump()
    )
    assert "# The wait varies around this silence" in printed and "# None" not in printed
    assert "hush" not in cli("config", "--set", "llm.base_url=http://me:hush@localhost/v1?key=hush").stdout
