"""How much of a difference between two runs their machine could have made."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from turnscope.judging.samples import ComparedRun

# Each stage that is computed and not timed, and the section whose settings say where.
_COMPUTED = {"stt": "stt", "llm": "llm", "chunk": "llm", "tts": "tts", "model": "realtime"}
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
# Models share out their work and wait for the slowest thread, so they lose more than the reference does.
_SENSITIVITY = 3
# Runs of real models differ by this much when nothing that is recorded does.
_LEAST_DRIFT = 0.10
# A run that could not pace its audio lost at least this much speed.
_UNHEALTHY = 1.25
# Under this, the machine's speed is not named as a cause.
_NOTABLE = 1.05


@dataclass(frozen=True)
class MachineEffect:
    """What could have slowed one run against the other."""

    # The stages whose work ran on the measuring machine, or may have.
    stages: frozenset[str]
    # The most by which their times could have grown, as a share.
    growth: float
    # How late audio was handled, which delays even a simulated stage.
    late_ms: float
    # A clause that names the cause.
    cause: str
    # Whether it was enough to change what an agent does, and not only how quickly.
    disturbed: bool

    def explains_ms(self, usual_ms: Mapping[str, float], rises_ms: Mapping[str, float]) -> float:
        """Of a rise in the total, given each stage's time in the quicker run and its rise."""
        computed = self.stages & rises_ms.keys()
        return self.late_ms + sum(min(max(rises_ms[one], 0), self.growth * usual_ms[one]) for one in computed)


def machine_effect(quick: ComparedRun, slow: ComparedRun, names: str) -> MachineEffect | None:
    """None if either run did not record the machine's speed. `names` has the letter of each."""
    before, after = quick.manifest.machine, slow.manifest.machine
    if before is None or after is None:
        return None
    other, own = names[0], names[1]
    ratio, causes, late_ms = after.slowness / before.slowness, [], 0.0
    if after.reference_ms > before.reference_ms * _NOTABLE:
        slower = after.reference_ms / before.reference_ms - 1
        causes.append(f"the machine was {slower:.0%} slower during {own} than during {other}")
    if after.slowness / after.reference_ms > before.slowness / before.reference_ms * _NOTABLE:
        causes.append(
            f"other programs used {after.others_cores:.1f} of the {after.cores} cores during {own}, "
            f"against {before.others_cores:.1f} during {other}"
        )
    if slow.health and not slow.health.valid:
        ratio, late_ms = max(ratio, _UNHEALTHY), slow.health.frame_age_p99_ms or 0
        causes.append(f"in {own}, {slow.health.reasons[0]}")
    stages = _computed_here(slow) if slow.staged else _probed_here(slow)
    disturbed = ratio >= _UNHEALTHY and bool(stages)
    return MachineEffect(
        # A turn is a timer, unless its models are starved.
        stages | {"turn"} if disturbed else stages,
        max(ratio, 1) ** _SENSITIVITY - 1 + _LEAST_DRIFT,
        late_ms,
        " and ".join(causes) or f"work on this machine varies by {_LEAST_DRIFT:.0%} from run to run",
        disturbed,
    )


def _computed_here(run: ComparedRun) -> frozenset[str]:
    settings = run.manifest.settings
    if "turn" not in settings:
        # Another's agent does not say where its services are, and its own code runs beside them.
        url = settings.get("call", {}).get("base_url")
        return frozenset([*_COMPUTED, "tool", "other"] if url is None or _is_here(url) else [])
    return frozenset(stage for stage, name in _COMPUTED.items() if _runs_here(settings.get(name, {})))


def _probed_here(run: ComparedRun) -> frozenset[str]:
    targets = run.manifest.model_dump().get("targets", [])
    if not any(_is_here(target.get("base_url")) for target in targets):
        return frozenset()
    return frozenset(name for samples in run.groups.values() for one in samples for name in one.figures)


def _runs_here(service: Mapping[str, Any]) -> bool:
    provider = service.get("provider", "off")
    # A class that is named by its import path may be a local model.
    return provider == "local" or "." in provider or _is_here(service.get("base_url"))


def _is_here(url: str | None) -> bool:
    return urlsplit(url or "").hostname in _LOOPBACK
