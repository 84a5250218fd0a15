"""The probe and the pipeline's LLM against a real llama-server."""

import json

import pytest

from tests.support.llama import llama_server
from tests.support.running import cli, lines_of, probe_arguments, replay_arguments, set_flags


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama")) as running:
        yield running


def test_the_probe_agrees_with_it(tmp_path, server):
    flags = "--input-tokens 60,300 --max-tokens 8 --requests 2 --warmup 1 --timeout 120 --json".split()
    streamed, whole = (
        json.loads(cli(*probe_arguments(server, tmp_path / name, *flags, *more)).stdout)["requests"]
        for name, more in (("a", []), ("b", ["--no-stream"]))
    )
    for record in streamed + whole:
        theirs = record["server"]
        assert record["output_tokens"] == theirs["timings.predicted_n"]
        assert record["input_tokens"] == theirs["timings.prompt_n"] + theirs["timings.cache_n"]
        assert record["input_tokens"] == pytest.approx(int(record["prompt"].split()[0]), abs=25)
        assert record["ttft_ms"] >= theirs["timings.prompt_ms"]
    assert all(record["server"]["timings.cache_n"] < 40 for record in streamed)
    assert all(record["tpot_ms"] is None and record["ttft_ms"] == record["total_ms"] for record in whole)


def test_it_takes_a_conversations_history_over_the_responses_api(tmp_path, server):
    llm = f"provider=openai base_url={server.url}/v1 model=m protocol=responses max_tokens=16"
    llm += " reasoning_tokens=0 timeout_ms=120000"
    flags = [
        *(f"llm.{one}" for one in llm.split()),
        "llm.parameters.temperature=0",
        "caller.patience_ms=120000",
    ]
    result = cli(*replay_arguments(tmp_path, *set_flags(flags), turns=2))
    first, second = (turn["services"]["llm"] for turn in lines_of(tmp_path / "turns.jsonl"))
    assert result.returncode == 0, result.stdout
    assert second["input_tokens"] > first["input_tokens"] + first["output_tokens"] / 2
