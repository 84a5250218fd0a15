"""`watch --call` names the true cause in bots with streaming STT, hooks, hand-overs and failing tools.

A busy machine makes any stage longer, so a stage is held only to be under a delay that is not its own.
"""

import sys

import soundfile
import soxr

import turnscope
from tests.support.bots import python_of
from tests.support.running import QUESTION, ROOT, cli, spans_in
from tests.support.servers import free_port

BOTS = ROOT / "tests/bots/streaming"


def watch(folder, turns, *command, **variables):
    (folder / "turns.toml").write_text(
        f'[[turn]]\naudio = "{QUESTION.audio}"\nspeech = {list(QUESTION.speech)}\n' * len(turns)
    )
    flags = ["--play", folder / "turns.toml", "--out", folder / "run", "--set", "caller.reply_end_ms=2500"]
    voice = soxr.resample(soundfile.read(QUESTION.audio, dtype="int16")[0], 16_000, 24_000)
    (folder / "speech.pcm").write_bytes(voice[round(QUESTION.speech[0] * 24_000) :][:16_800].tobytes())
    variables["SPEECH"] = str(folder / "speech.pcm")
    result = cli("watch", *flags, "--call", *command, env={"TURNS": " ".join(turns), **variables})
    assert result.returncode == 1, result.stderr
    run = turnscope.open_run(folder / "run")
    assert [one.standing for one in run.records] == [
        "lost" if name in ("break_down", "fall_over") else "timed" for name in turns
    ]
    return " ".join(result.stdout.split()), dict(zip(turns, run.records, strict=True))


def held_ms(record, kind, name):
    return sum(one.end_ms - one.start_ms for one in record.app_waits if one.kind == kind and name in one.name)


def models(record):
    return [one.model for one in record.operations if one.used and one.service == "llm"]


def check_the_failed_tool(record):
    assert (record.outcome, record.blame, "no such table" in record.error) == ("failed", "tool", True)
    assert [one.status for one in record.tool_calls] == ["failed"]


def test_a_pipecat_bot(tmp_path):
    port, script = free_port(), BOTS / "pipecat_bot.py"
    target = [f"ws://127.0.0.1:{port}", "--protocol", "pipecat", "--", sys.executable, script]
    names = ["processor", "blocked", "move_on", "break_down", "fall_over", "backlog"]
    shown, turns = watch(tmp_path, names, *target, PORT=str(port))

    assert held_ms(turns["processor"], "processor", "Retrieval") > 850
    line = script.read_text().splitlines().index("            time.sleep(0.9)") + 1
    assert held_ms(turns["blocked"], "blocked_loop", f"pipecat_bot.py:{line} ") > 800
    assert max(turns["processor"].stages["llm"], turns["blocked"].stages["llm"]) < 900
    assert held_ms(turns["backlog"], "backlog", "SlowFilter") > turns["backlog"].stages["vad"]
    assert all(words in shown for words in ("Retrieval", "event loop", "backlog", "muted"))
    moved = turns["move_on"]
    assert (moved.answer_ms > moved.latency_ms + 700, models(moved)) == (True, ["first", "second"])
    check_the_failed_tool(turns["break_down"])
    check_the_failed_tool(turns["fall_over"])
    assert {"chat first", "chat second"} <= {span["name"] for span in spans_in(tmp_path / "run")}


def test_a_livekit_agent(tmp_path):
    names = ["plain", "hook", "node", "hand_over", "decline", "break_down"]
    target = [
        "livekit",
        "--set",
        "caller.greeting_ms=8000",
        "--",
        python_of("livekit"),
        BOTS / "livekit_agent.py",
    ]
    shown, turns = watch(tmp_path, names, *target)

    plain, hook, handed = turns["plain"], turns["hook"], turns["hand_over"]
    assert (plain.transcript, plain.reply, hook.reply) == ("What should I see?", "Here it is.", "Here it is.")
    assert (plain.speculation.hit, plain.speculation.discarded, hook.speculation.hit) == (True, 1, False)
    assert plain.stages["turn"] > max(plain.stages["chunk"], plain.speculation.saved_ms - 200)
    assert held_ms(hook, "hook", "Desk.on_user_turn_completed") > 850 > hook.stages["llm"] >= 195
    assert held_ms(turns["node"], "hook", "Desk.llm_node") > 500
    assert held_ms(handed, "hand_over", "Specialist.on_enter") > 850
    assert (handed.answer_ms > handed.latency_ms + 1400, models(handed)) == (True, ["first", "second"])
    assert "Desk.on_user_turn_completed" in shown
    check_the_failed_tool(turns["break_down"])


def test_a_tracer_provider_that_only_livekit_was_given_is_found(tmp_path):
    program = (
        "from livekit.agents.telemetry import set_tracer_provider\n"
        "from opentelemetry.sdk.trace import TracerProvider\n"
        "from _turnscope_taps.tracer import bots_tracer_provider\n"
        "set_tracer_provider(provider := TracerProvider())\n"
        "print('found:', bots_tracer_provider() is provider)"
    )
    result = cli("watch", "--out", tmp_path / "run", python_of("livekit"), "-c", program, cwd=tmp_path)
    assert "found: True" in result.stdout
