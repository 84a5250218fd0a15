"""Whether two files of unequal length, a side of a call in each, start together or end together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

from turnscope.instrumentation.detection.speech_edges import Segment

# The logarithm of the seconds that the caller, then the agent, takes to answer. An agent's is kept broad,
# since that is what is being measured.
_GAPS = (NormalDist(0, 0.6), NormalDist(0.5, 0.9))
# How often each answers at no such time, as in a barge-in.
_ODD_SHARES = (0.2, 0.08)
# Sides that have nothing to do with each other change over at any time within about this long.
_CHANCE_S = 6
# A slow caller is slow at each turn, so a long call's gaps weigh no more than this many do.
_MAX_GAPS = 8
# With fewer, one barge-in would be reason enough to move a side.
_MIN_GAPS = 3
# In log odds: the head start of starting together, and the leads that decide and that leave no doubt.
_USUAL, _DECIDES, _PROVES = 0.5, 1.0, 4.0


@dataclass(frozen=True)
class Interleaving:
    """How like a conversation the two sides are, as they are now placed."""

    # Log odds against sides that have nothing to do with each other.
    fit: float
    handovers: int
    # The handovers at which one side had finished before the other began.
    clean: int
    echo: bool


def interleaving(caller: Sequence[Segment], agent: Sequence[Segment], echo: bool) -> Interleaving:
    both = sorted((one.start_ms, one.end_ms, side) for side, own in enumerate((caller, agent)) for one in own)
    fits, clean, floor_end_ms, floor = [], 0, -math.inf, None
    for start_ms, end_ms, side in both:
        if floor not in (None, side):
            gap_s, odd = (start_ms - floor_end_ms) / 1000, _ODD_SHARES[side]
            usual = _GAPS[side].pdf(math.log(gap_s)) / gap_s if gap_s > 0 else 0
            density = (1 - odd) * usual + odd * math.exp(-abs(gap_s) / 1.5) / 3
            fits.append(math.log(max(density * _CHANCE_S, 0.05)))
            clean += gap_s > 0
        if end_ms > floor_end_ms:
            floor_end_ms, floor = end_ms, side
    return Interleaving(sum(fits) * _MAX_GAPS / max(len(fits), _MAX_GAPS), len(fits), clean, echo)


def better_placed(starting: Interleaving, ending: Interleaving) -> tuple[Interleaving | None, bool]:
    """The placing that the audio speaks for, if either, and whether that is beyond doubt."""
    # Echo is found only within a fraction of a second of its source.
    if starting.echo != ending.echo:
        return starting if starting.echo else ending, True
    lead = starting.fit + _USUAL - ending.fit
    best, other = (starting, ending) if lead > 0 else (ending, starting)
    too_few = best is ending and best.handovers < _MIN_GAPS
    if too_few or abs(lead) < _DECIDES or best.clean < best.handovers / 2:
        return None, False
    # Gaps that are merely unusual prove nothing. The other placing must break the taking of turns.
    return best, abs(lead) >= _PROVES and best.clean - other.clean >= max(2, best.clean / 4)
