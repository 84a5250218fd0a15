"""In a mono recording, an echo makes each phrase seem to end late. This cuts those ends."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from turnscope.audio_fixtures.spool import Spool
from turnscope.core.audio_format import SAMPLES_PER_MS, Audio
from turnscope.instrumentation.detection import silero
from turnscope.instrumentation.detection.caller_side import LEVEL_MS
from turnscope.instrumentation.detection.echo import MAX_ECHO_MS
from turnscope.instrumentation.detection.speech_edges import Segment

_SPAN = 32_768
# An earlier echo moves an end by too little to matter, and a voice's pitch would pass for one.
_MIN_ECHO_MS = 60
# How far a delay stands out from the others, in standard deviations.
_CLEAR = 9
# A phrase's end is an echo if it is this like what came a delay earlier.
_ALIKE = 0.45
_MARGIN_DB, _RANGE_DB = 4, 30
_TAIL_FRAMES = 6


def without_own_echo(speech: Sequence[Segment], audio: Spool, levels: Audio) -> list[Segment]:
    """`levels` are those of the recording's frames."""
    for delay in _delays(audio.blocks()):
        speech = [cut for one in speech if (cut := _cut_end(one, audio, levels, delay))]
    return list(speech)


def _cut_end(phrase: Segment, audio: Spool, levels: Audio, delay: int) -> Segment | None:
    """The phrase without an echo of this many samples at its end, or None if it is all echo."""
    start, end = (round(ms * SAMPLES_PER_MS) for ms in (phrase.start_ms, phrase.end_ms))
    end = min(end, audio.length)
    # An echo's end is lost in the noise, so the end that was found lies anywhere within the echo.
    for length in (delay, delay * 2 // 3, delay // 3):
        since = max(end - length, start, delay)
        tail, source = audio.read(since, end), audio.read(since - delay, end - delay)
        own, other = float(tail @ tail), float(source @ source)
        if own < other / 2 and abs(float(tail @ source)) > _ALIKE * np.sqrt(own * other):
            break
    else:
        return phrase
    first, last, lag = (count // (LEVEL_MS * SAMPLES_PER_MS) for count in (start, end, delay))
    sources = np.array(
        [levels[max(at - lag - _TAIL_FRAMES, 0) : max(at - lag + 2, 1)].max() for at in range(first, last)]
    )
    loudest = levels[max(first - lag, 0) : last + 1].max()
    least = np.maximum(sources + 10 * np.log10(own / other + 1e-12) + _MARGIN_DB, loudest - _RANGE_DB)
    spoken = np.flatnonzero(levels[first:last] > least)
    if len(spoken) < 3:
        return None
    # Soft sounds under the echo are missed, but the echo ends no more than a delay after the phrase.
    end_ms = max((first + int(spoken[-1]) + 1) * LEVEL_MS, phrase.end_ms - delay / SAMPLES_PER_MS - 40)
    return replace(phrase, end_ms=end_ms)


def _delays(blocks: Iterable[Audio]) -> list[int]:
    """Up to two, since each side's echo has its own. They are the peaks of the mean cepstrum."""
    total = np.zeros(_SPAN + 1)
    for block in silero.in_whole(blocks, _SPAN):
        for span in block.reshape(-1, _SPAN):
            power = np.abs(np.fft.rfft(span, 2 * _SPAN)) ** 2
            total += np.log(power + power.mean() / 1000 + 1e-12)
    first = _MIN_ECHO_MS * SAMPLES_PER_MS
    cepstrum = np.abs(np.fft.irfft(total))[first : MAX_ECHO_MS * SAMPLES_PER_MS]
    scores = cepstrum / (cepstrum.mean() * 1.25 + 1e-12)
    found: list[int] = []
    while len(found) < 2 and scores.max() > _CLEAR:
        best = int(scores.argmax())
        found.append(first + best)
        scores[max(best - 800, 0) : best + 800] = 0
    return found
