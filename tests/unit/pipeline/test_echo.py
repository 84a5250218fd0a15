"""Keeping the agent's voice out of the microphone, on arrays."""

import numpy as np
import pytest

from tests.support.running import GREETING, HESITATION, INTERRUPTION
from turnscope.audio_fixtures.audio import read_mono
from turnscope.core.audio_format import to_pcm
from turnscope.pipeline.processors.voice_gate import VoiceGate, Voicing
from turnscope.pipeline.transports.echo import Canceller, HalfDuplex, PassThrough
from turnscope.pipeline.turn_settings import SileroSettings


def test_half_duplex_is_deaf_while_the_agent_sounds_and_a_little_after():
    guard, loud, silent = HalfDuplex(), np.full(320, 0.1, np.float32), np.zeros(320, np.float32)
    passed = [bool(guard.clean(loud, played).any()) for played in [silent, loud, *[silent] * 30]]
    assert passed == [True, *[False] * 20, *[True] * 11]


def speech_starts_ms(guard, delay_ms, interruption_at_ms=None):
    """Where the VAD starts, while the agent talks into a room that returns it 15 dB down."""
    played = np.concatenate(
        [
            np.zeros(16_000, np.float32),
            *(read_mono(one.audio, 16_000) for one in (GREETING, HESITATION, GREETING)),
        ]
    )
    heard = np.roll(played, delay_ms * 16) * np.float32(10 ** (-15 / 20))
    heard += np.random.default_rng(0).normal(0, 1e-4, len(heard)).astype(np.float32)
    if interruption_at_ms:
        caller = read_mono(INTERRUPTION.audio, 16_000)[round(INTERRUPTION.speech[0] * 16_000) :]
        heard[interruption_at_ms * 16 :][: len(caller)] += caller
    gate = VoiceGate(SileroSettings())
    return [
        at // 16
        for at in range(0, len(heard) - 320, 320)
        for event in gate.feed(to_pcm(guard.clean(heard[at : at + 320], played[at : at + 320])).tobytes())
        if event is Voicing.STARTED
    ]


@pytest.mark.parametrize("delay_ms", [40, 95, 150])
def test_the_agent_does_not_interrupt_itself_on_speakers(delay_ms):
    assert speech_starts_ms(PassThrough(), delay_ms)
    assert speech_starts_ms(Canceller(), delay_ms) == []
    assert 6000 <= speech_starts_ms(Canceller(), delay_ms, interruption_at_ms=6000)[0] < 7000


def through(guard, heard, played):
    frames = range(0, len(heard) - 320, 320)
    return np.concatenate([guard.clean(heard[at : at + 320], played[at : at + 320]) for at in frames])


@pytest.mark.parametrize("onset_ms", [300, 700, 2500])
@pytest.mark.parametrize("hiss", [0, 0.01])
def test_with_no_echo_a_caller_comes_through_whole(onset_ms, hiss):
    """The caller's own hiss starts before their words, as when a clip is played into a silent microphone."""
    played = np.concatenate([read_mono(one.audio, 16_000)[4000:] for one in (GREETING, HESITATION)])
    caller = read_mono(INTERRUPTION.audio, 16_000)
    heard = np.zeros_like(played)
    heard[onset_ms * 16 :][: len(caller)] = caller + np.random.default_rng(0).normal(0, hiss, len(caller))
    cleaned = through(Canceller(), heard, played)[Canceller.delay :]
    # In a call's first moments it takes a word to rule an echo out.
    start = max(onset_ms, 0 if onset_ms > 400 else 1100) * 16
    assert np.array_equal(cleaned[start:], heard[start : len(cleaned)])


def test_an_echo_that_begins_in_mid_call_is_soon_cancelled():
    played = np.concatenate([read_mono(one.audio, 16_000) for one in (GREETING, HESITATION, GREETING)])
    heard = np.roll(played, 1500) / np.float32(4)
    heard[: 3 * 16_000] = 0
    late = slice(6 * 16_000, 9 * 16_000)
    assert through(Canceller(), heard, played)[late].std() < heard[late].std() / 30
