"""What each turn used, and what that costs at the prices in the run's settings."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from turnscope.instrumentation.records.turn_record import Operation, Usage

# A run's settings, as run.json stores them.
StoredSettings = Mapping[str, Mapping[str, Any]]

# The setting that prices each amount, and how much of it that price is for.
_PRICES = {
    "audio_s": ("price_per_minute", 60),
    "input_tokens": ("price_per_million_input", 1e6),
    "cached_tokens": ("price_per_million_cached_input", 1e6),
    "audio_cached_tokens": ("price_per_million_cached_audio_input", 1e6),
    "output_tokens": ("price_per_million_output", 1e6),
    "audio_input_tokens": ("price_per_million_audio_input", 1e6),
    "audio_output_tokens": ("price_per_million_audio_output", 1e6),
    "characters": ("price_per_million_characters", 1e6),
}
# The part of an amount that a cache served, which is counted in that amount too.
_CACHED = {"input_tokens": "cached_tokens", "audio_input_tokens": "audio_cached_tokens"}


def turn_usage(
    operations: Sequence[Operation], dropped: Collection[int], settings: StoredSettings
) -> Usage | None:
    """What a turn used, and its cost. `dropped` are the attempts that were given up before they sounded."""
    parts = [
        _priced(operation, name, amount, operation.attempt in dropped, settings)
        for operation in operations
        for name, amount in operation.usage.items()
        if name not in _CACHED.values()
    ]
    return total_usage(parts)


def _priced(operation: Operation, name: str, amount: float, dropped: bool, settings: StoredSettings) -> Usage:
    # A stream is paid for whether or not a guess is made from it.
    wasted, name = (False, "audio_s") if name == "streamed_s" else (dropped, name)
    service = settings.get("realtime" if operation.service == "model" else operation.service, {})
    service = (service.get("fallback") or {}) if operation.fallback else service
    setting, unit = _PRICES[name]
    cost = None if service.get(setting) is None else amount * service[setting] / unit
    amounts = {f"{operation.service}.{name}": amount}
    if cached := min(operation.usage.get(_CACHED.get(name, ""), 0), amount):
        amounts[f"{operation.service}.{_CACHED[name]}"] = cached
        if cost is not None and (lower := service.get(_PRICES[_CACHED[name]][0])) is not None:
            cost -= cached * (service[setting] - lower) / unit
    timings = operation.timings
    return Usage(
        amounts=amounts,
        wasted=amounts if wasted else {},
        estimated=operation.service == "llm" and (not timings.get(name) or bool(timings["tokens_estimated"])),
        cost=cost,
        wasted_cost=cost if wasted or cost is None else 0.0,
        unpriced=list(amounts) if cost is None and service.get("provider") not in ("local", "sim") else [],
    )


def total_usage(parts: Sequence[Usage]) -> Usage | None:
    def added(tables: Iterable[Mapping[str, float]]) -> dict[str, float]:
        totals: defaultdict[str, float] = defaultdict(float)
        for table in tables:
            for name, amount in table.items():
                totals[name] += amount
        return {name: round(amount, 3) for name, amount in totals.items()}

    if not parts:
        return None
    priced = [part for part in parts if part.cost is not None]
    return Usage(
        amounts=added(part.amounts for part in parts),
        wasted=added(part.wasted for part in parts),
        estimated=any(part.estimated for part in parts),
        cost=round(sum(part.cost or 0 for part in priced), 10) if priced else None,
        wasted_cost=round(sum(part.wasted_cost or 0 for part in priced), 10) if priced else None,
        unpriced=list(dict.fromkeys(name for part in parts for name in part.unpriced)),
    )
