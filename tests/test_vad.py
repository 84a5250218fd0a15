import numpy as np

from tests.support import GREETING, QUESTION
from turnscope.audio_fixtures.audio import read_mono
from turnscope.instrumentation.levels import to_pcm
from turnscope.pipeline import vad
from turnscope.pipeline.settings import VadSettings


def confidences(audio):
    detector, pcm = vad._Silero(), to_pcm(audio)
    return [detector(pcm[at : at + 512].tobytes()) for at in range(0, len(pcm) - 511, 512)]


def test_what_silero_hears_does_not_depend_on_who_spoke_before():
    quiet = np.pad(read_mono(QUESTION.audio, 16_000) / 30, (512 * 60, 0))
    loud = read_mono(GREETING.audio, 16_000)
    loud = np.pad(loud, (0, -len(loud) % 512))
    alone, after = confidences(quiet), confidences(np.concatenate([loud, quiet]))
    assert np.abs(np.subtract(alone[60:], after[len(loud) // 512 + 60 :])).mean() < 0.02


def starts(audio, monkeypatch, **settings):
    """With a Silero that is fairly sure of the last 100 ms, whatever it holds."""
    verdicts = iter([0.0] * 64 + [0.8] * 3)
    monkeypatch.setitem(vad._DETECTORS, "silero", lambda _: (32, lambda _: next(verdicts)))
    return list(vad.VoiceGate(VadSettings(**settings)).feed(to_pcm(audio).tobytes())) == [vad.Voicing.STARTED]


def test_over_noise_a_start_needs_pitch_or_to_stand_out(monkeypatch):
    noise = np.random.default_rng(0).normal(0, 0.01, 512 * 67).astype(np.float32)
    last = np.arange(len(noise)) >= 512 * 64
    hum = noise + last * 0.02 * np.sin(np.arange(len(noise)) * 2 * np.pi * 150 / 16_000)
    assert not starts(noise * (1 + last), monkeypatch)
    assert starts(noise * (1 + last), monkeypatch, voicing=0)
    assert starts(hum, monkeypatch)
    assert starts(noise * (1 + 20 * last), monkeypatch)
