"""The probe's own error: on a server with known timings beside AIPerf, and against llama-server's timings."""

import argparse
import asyncio
import json
import socket
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from benchmarks.support.harness import print_table
from benchmarks.support.known_server import EACH_S
from tests.support.jaeger import fetch
from tests.support.llama import MODEL, llama_server
from tests.support.running import cli_process
from turnscope.core.process import freeze_gc, prepare_process
from turnscope.instrumentation.records.request_record import LoadLevel
from turnscope.pipeline.providers.local.models import store
from turnscope.pipeline.providers.openai.official import OfficialClient
from turnscope.probes.llm import LlmProber
from turnscope.probes.prompts import BUNDLED, read_prompts
from turnscope.probes.schedule import Plan, Runner
from turnscope.probes.targets import Target

REQUESTS = {1: 30, 100: 1000}


def ours(url: str, out: Path, *flags: object) -> list[dict]:
    result = cli_process(
        "probe", "llm", "--base-url", f"{url}/v1", "--model", "known", "--out", out, "--json", *flags
    )
    return [record for record in json.loads(result.stdout)["requests"] if not record["warmup"]]


def turnscope_medians(url: str, out: Path, level: int) -> tuple[float, float]:
    records = ours(url, out, "--concurrency", level, "--requests", REQUESTS[level])
    return tuple(np.median([record[name] for record in records]) for name in ("ttft_ms", "tpot_ms"))


def official_medians(url: str, _out: Path, level: int) -> tuple[float, float]:
    """The same probe, with OpenAI's own client in the place of the bare one."""
    records, plan = [], Plan(levels=[LoadLevel(concurrency=level)], requests=REQUESTS[level])
    targets = [Target(name="known", model="known", base_url=f"{url}/v1")]
    prober = partial(LlmProber, carrier=OfficialClient)
    freeze_gc()
    asyncio.run(Runner(plan, targets, read_prompts(BUNDLED["llm"]), prober, records.append).run())
    timed = [record for record in records if record.timed]
    return tuple(np.median([getattr(record, name) for record in timed]) for name in ("ttft_ms", "tpot_ms"))


def socket_medians(url: str, _out: Path, _level: int) -> tuple[float, float]:
    """What no client can go under: the server's own reading of a request, and this machine's wake-ups."""
    request = b"POST /v1/chat/completions HTTP/1.1\r\nHost: known\r\nContent-Length: 2\r\n\r\n{}"
    figures = []
    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
        for _ in range(REQUESTS[1]):
            start, arrivals_ms, block = time.perf_counter(), [], b""
            connection.sendall(request)
            while not block.endswith(b"\r\n0\r\n\r\n"):
                block = connection.recv(65_536)
                arrivals_ms += [(time.perf_counter() - start) * 1000] * block.count(b" word")
            figures.append((arrivals_ms[0], (arrivals_ms[-1] - arrivals_ms[0]) / (len(arrivals_ms) - 1)))
    return tuple(np.median(figures, axis=0))


def aiperf_medians(aiperf: str, url: str, out: Path, level: int) -> tuple[float, float]:
    flags = {
        "--model": "known",
        "--url": url,
        "--endpoint-type": "chat",
        "--tokenizer": store.source_folder(MODEL),
        "--concurrency": level,
        "--request-count": REQUESTS[level],
        "--warmup-request-count": 5,
        "--isl": 40,
        "--artifact-dir": out,
        "--ui": "none",
    }
    # Left on, its telemetry would look for exporters at addresses of its own.
    switches = ["--streaming", "--use-server-token-count", "--no-gpu-telemetry", "--no-server-metrics"]
    command = [aiperf, "profile", *(str(part) for pair in flags.items() for part in pair), *switches]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    found = json.loads((out / "profile_export_aiperf.json").read_text())
    return found["time_to_first_token"]["p50"], found["inter_token_latency"]["p50"]


def known_timings(scratch: Path, aiperf: str | None) -> None:
    tools = {"Turnscope": turnscope_medians, "Turnscope, on the official client": official_medians}
    if aiperf:
        tools["AIPerf"] = lambda *given: aiperf_medians(aiperf, *given)
    rows = []
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.support.known_server"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().strip()
            for level in REQUESTS:
                for name, medians in (
                    ({"a plain socket": socket_medians} if level == 1 else {}) | tools
                ).items():
                    ttft_ms, tpot_ms = medians(url, scratch / f"{name}-{level}", level)
                    truth = fetch(f"{url}/truth")
                    errors = ttft_ms - np.median(truth["sent_ms"]), tpot_ms - EACH_S * 1000
                    rows.append(
                        [
                            name,
                            str(level),
                            str(truth["most_in_flight"]),
                            f"{errors[0]:+.1f}",
                            f"{errors[1]:+.2f}",
                        ]
                    )
        finally:
            server.terminate()
    print_table(["tool", "concurrency", "most in flight", "first token", "time per token"], rows)


def real_server(scratch: Path) -> None:
    with llama_server(scratch) as server:
        records = ours(
            server.url, scratch / "llama", "--input-tokens", "100,400", "--max-tokens", 24, "--requests", 20
        )
    rows = []
    for prompt in dict.fromkeys(record["prompt"] for record in records):
        own = [record for record in records if record["prompt"] == prompt and record["tpot_ms"]]
        theirs = [record["server"] for record in own]
        figures = [
            [record["ttft_ms"] for record in own],
            [one["timings.prompt_ms"] for one in theirs],
            [record["tpot_ms"] for record in own],
            # Its generation time starts at the first token, which it nonetheless counts.
            [one["timings.predicted_ms"] / (one["timings.predicted_n"] - 1) for one in theirs],
        ]
        rows.append([prompt, str(len(own)), *(f"{np.median(values):.1f}" for values in figures)])
    print_table(["input", "n", "`ttft_ms`", "its prompt time", "`tpot_ms`", "its time a token"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--aiperf", help="the aiperf program, from an environment of its own")
    prepare_process()
    with tempfile.TemporaryDirectory() as scratch:
        known_timings(Path(scratch), parser.parse_args().aiperf)
        real_server(Path(scratch))


if __name__ == "__main__":
    main()
