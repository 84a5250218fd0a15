"""The simulated network, on arrays."""

import numpy as np
import pytest
import soundfile

from tests.support.running import QUESTION
from turnscope.audio_fixtures.audio import read_mono
from turnscope.caller.network_simulation import Channel, Noise
from turnscope.caller.settings import LineSettings
from turnscope.core.audio_format import to_pcm


def through(line, pcm, seed=0):
    channel = Channel(LineSettings(**line), seed, "up")
    return np.concatenate(
        [channel.process(pcm[at : at + 80]) for at in range(0, len(pcm) - 80, 80)]
    ), channel.delay_ms


@pytest.mark.parametrize(
    ("codec", "asked_ms", "delay_ms"), [("none", 40, 40), ("g711", 0, 5), ("opus", 0, 25), ("opus", 60, 60)]
)
def test_a_codec_delays_by_just_what_it_says(codec, asked_ms, delay_ms):
    speech = to_pcm(read_mono(QUESTION.audio, 16_000))
    heard, said_ms = through({"codec": codec, "delay_ms": asked_ms}, speech)
    match = np.fft.irfft(np.fft.rfft(heard, 2**17) * np.fft.rfft(speech, 2**17).conj())
    assert (said_ms, match.argmax() / 16) == (delay_ms, pytest.approx(delay_ms, abs=0.3))
    assert np.array_equal(heard[delay_ms * 16 :], speech[: len(heard) - delay_ms * 16]) == (codec == "none")


@pytest.mark.parametrize(
    ("line", "share"),
    [({"loss": 0.2}, 0.2), ({"jitter_ms": 20, "buffer_ms": 20}, 0.317), ({"jitter_ms": 20}, 0.003)],
)
def test_loss_is_seeded_and_as_frequent_as_was_set(line, share):
    steady = np.full(320 * 3000, 1000, np.int16)
    heard = through(line, steady)[0]
    assert np.mean(heard == 0) == pytest.approx(share, abs=0.02)
    assert (
        np.array_equal(heard, through(line, steady)[0]),
        np.array_equal(heard, through(line, steady, 1)[0]),
    ) == (True, False)


@pytest.mark.parametrize("noise", ["pink", "white", "file"])
def test_noise_is_at_the_stated_level(tmp_path, noise):
    soundfile.write(path := tmp_path / "hum.wav", np.sin(np.arange(44_100) / 9) * 0.9, 44_100)
    source = Noise(LineSettings(snr_db=20, noise=str(path) if noise == "file" else noise), 0.1, 0)
    assert source.under(np.zeros(160_000, np.float32)).std() == pytest.approx(0.01, rel=0.03)
