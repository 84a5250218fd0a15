"""The reasons to doubt a probe's figures, or to probe in another way."""

from collections.abc import Iterable, Mapping, Sequence

from turnscope.core.tables import grouped
from turnscope.instrumentation.records.request_record import RequestRecord
from turnscope.instrumentation.stats.percentiles import percentiles

MAX_CLIENT_LAG_MS = 10.0
_COLD_RATIO, _COLD_MS = 1.5, 50


def stall_warnings(records: Sequence[RequestRecord]) -> Iterable[str]:
    if spoiled := sum(record.left_out is not None for record in records):
        yield f"Turnscope itself stalled during {spoiled} of the requests. They are in doubt, and left out."
    if doubted := sum(bool(record.doubts) and not record.left_out for record in records):
        yield f"Turnscope itself paused during {doubted} of the requests, so their figures are in doubt."


def client_warnings(groups: Iterable[Sequence[RequestRecord]], lags: Mapping[str, float]) -> Iterable[str]:
    for level, lag_ms in lags.items():
        if lag_ms > MAX_CLIENT_LAG_MS:
            yield (
                f"The client is the bottleneck at {level}: it ran {lag_ms:.0f} ms late (p95), "
                "and that is in the "
                "figures. Lower the load, or probe from a machine that is less busy."
            )
    for records in groups:
        target, level = records[0].target, records[0].name
        peak = max(record.in_flight for record in records)
        if peak < (records[0].concurrency or 0):
            yield f"{target} never had more than {peak} in flight at {level}. Raise --requests or --duration."


def server_warnings(records: Sequence[RequestRecord], headline: str) -> Iterable[str]:
    for target, own in grouped(records, lambda record: record.target).items():
        timed = [record for record in own if record.timed]
        if sum(record.buffered for record in timed) * 2 >= len(timed) > 0:
            yield (
                f"{target}'s stream came in bursts or all at once. The server, or a proxy, "
                "seems to buffer it."
            )
        first = own[0]
        like = [one for one in own[1:] if one.ok and (one.prompt, one.name) == (first.prompt, first.name)]
        usual = percentiles(getattr(one, headline) for one in like or own[1:] if one.ok).p50
        first_ms = getattr(first, headline) if first.ok else None
        if first_ms and usual is not None and first_ms > max(usual * _COLD_RATIO, usual + _COLD_MS):
            place = (
                "It was a warm-up, so it is left out"
                if first.warmup
                else "It is in the figures: add --warmup"
            )
            yield (
                f"{target}'s first request was cold: {first_ms:,.0f} ms against {usual:,.0f} later. {place}."
            )
        if sum(one.cached_tokens or 0 for one in timed) * 2 > sum(one.input_tokens or 0 for one in timed):
            yield f"{target} read most of its input from a prefix cache. A new prompt would take longer."
        if any(record.tokens_estimated for record in timed):
            yield f"{target} gave no usage, so its chunks are counted as tokens, and tpot_ms is an estimate."
        if silent := sum(getattr(record, headline) is None for record in timed):
            yield (
                f"{silent} of {target}'s replies had nothing to say aloud. If it reasons, raise --max-tokens."
            )
        if stale := sum(record.stale_ms is not None for record in own):
            yield (
                f"{target} had closed a kept connection, unannounced, before {stale} of the requests. "
                "Each went on a new one, and is timed from then."
            )
        if over := [record for record in own if record.over_limit]:
            yield (
                f"{target} ignored the limit of {over[0].max_tokens:,} tokens in {len(over)} of its replies. "
                "Try it as --param max_tokens=N or --param max_completion_tokens=N."
            )
        if len(limits := sorted({record.max_tokens for record in own if record.max_tokens})) > 1:
            yield (
                f"{target} reasons, and ran out of its {limits[0]:,} tokens, so its later requests had "
                f"{limits[-1]:,}. --max-tokens sets one limit for all."
            )
        if any(record.untagged_reasoning for record in own):
            yield (
                f"{target} sends reasoning with only a closing </think>. It is timed as reasoning, but an "
                "agent would speak it. Turn on the server's reasoning parser."
            )
        if forced := sum(record.forced for record in timed):
            yield (
                f"{target} did not end {forced} of the utterances within 3 s, and was told to. "
                "Try --finalize."
            )
