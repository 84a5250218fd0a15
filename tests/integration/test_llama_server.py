"""`probe llm` against a real llama-server."""

import json

import pytest

from tests.support.llama import llama_server
from tests.support.running import cli, probe_arguments


def test_it_agrees_with_a_real_llama_server(tmp_path):
    with llama_server(tmp_path) as server:
        flags = [
            "--input-tokens",
            "60,300",
            "--max-tokens",
            8,
            "--requests",
            2,
            "--warmup",
            1,
            "--timeout",
            120,
            "--json",
        ]
        streamed = json.loads(cli(*probe_arguments(server, tmp_path / "a", *flags)).stdout)["requests"]
        whole = json.loads(cli(*probe_arguments(server, tmp_path / "b", *flags, "--no-stream")).stdout)[
            "requests"
        ]
    for record in streamed + whole:
        theirs = record["server"]
        assert record["output_tokens"] == theirs["timings.predicted_n"]
        assert record["input_tokens"] == theirs["timings.prompt_n"] + theirs["timings.cache_n"]
        assert record["input_tokens"] == pytest.approx(int(record["prompt"].split()[0]), abs=25)
        assert record["ttft_ms"] >= theirs["timings.prompt_ms"]
    assert all(record["server"]["timings.cache_n"] < 40 for record in streamed)
    assert all(record["tpot_ms"] is None and record["ttft_ms"] == record["total_ms"] for record in whole)
