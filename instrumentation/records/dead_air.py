"""The longest silence inside a reply, by one rule for every command."""

from collections.abc import Sequence
from itertools import pairwise

from turnscope.instrumentation.marks.kinds import Audible, CallerSpeech, SoundEnd
from turnscope.instrumentation.marks.recorder import MIN_SILENCE_MS
from turnscope.instrumentation.records.attempts import Attempt


def dead_air_ms(replies: Sequence[Attempt], sounds: Sequence[CallerSpeech]) -> float | None:
    """`replies` are all that the agent said after a turn, and `sounds` the caller's since, both in order."""
    endings = [reply.first(SoundEnd) for reply in replies]
    if endings[0] is None or endings[0].silences is None:
        return None
    silences = [silence for ending in endings if ending for silence in ending.silences or ()]
    next_turn_ms = min((sound.onset_ms for sound in sounds if not sound.backchannel), default=float("inf"))
    # What a bot makes as two replies, its caller hears as one with a pause in it.
    silences += [
        (before.last_audible_ms, resumed_ms)
        for before, after in pairwise(replies)
        if before.last_audible_ms and (resumed_ms := after.at(Audible)) and resumed_ms < next_turn_ms
    ]
    longest_ms = 0.0
    for since_ms, until_ms in silences:
        for sound in sounds:
            if sound.end_ms > since_ms and sound.onset_ms < until_ms:
                longest_ms, since_ms = max(longest_ms, sound.onset_ms - since_ms), sound.end_ms
        longest_ms = max(longest_ms, until_ms - since_ms)
    return round(longest_ms, 2) if longest_ms >= MIN_SILENCE_MS else 0.0
