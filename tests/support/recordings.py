"""Recorded calls with known gaps, built from the two bundled voices."""

from contextlib import closing

import numpy as np
import soundfile

from turnscope.analyze.recorded_call import RecordedCall
from turnscope.audio_fixtures.audio import read_mono
from turnscope.audio_fixtures.scenario import BUNDLED, read_scenario
from turnscope.instrumentation.records.ledger import rebuild

CALLER, AGENT = 0, 1


def speech(entry):
    return read_mono(entry.audio, 16000)[round(entry.speech[0] * 16000) : round(entry.speech[1] * 16000)]


HELLO, ASK, HUM, _, PIZZA, SORRY, THANKS = map(speech, read_scenario(BUNDLED["conversation"]))
ANSWERS = [speech(entry) for entry in read_scenario(BUNDLED["twelve_turns"])]


def tone(ms, *hz):
    return sum(np.sin(np.arange(ms * 16) * 2 * np.pi * one / 16000) for one in hz) * 0.08


def hiss(ms, level, seed=0):
    return np.random.default_rng(seed).standard_normal(round(ms * 16)) * level


def music(ms):
    notes = [tone(250, *(262 * 2 ** (step / 12) * np.array([1, 2, 3]))) for step in (0, 4, 7, 12, 9, 5)]
    return np.resize(np.concatenate([note * np.linspace(0.8, 0.3, len(note)) for note in notes]), ms * 16)


def typing(ms):
    return hiss(ms, 0.1) * np.resize(np.exp(-np.arange(2400) / 250), ms * 16)


class Call:
    """Each sound is placed `after_ms` from the end of the one before it."""

    def __init__(self):
        self._audio = np.zeros((16000 * 60, 2), np.float32)
        self.now_ms = 0

    def add(self, side, after_ms, sound):
        self.now_ms += after_ms
        self._audio[round(self.now_ms * 16) :][: len(sound), side] += sound
        self.now_ms += len(sound) / 16
        return self

    @property
    def audio(self):
        audio = self._audio[: round((self.now_ms + 1000) * 16)]
        return audio + np.random.default_rng(1).normal(0, 0.0003, audio.shape).astype(np.float32)

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, self.audio, 16000)
        return path


def conversation(*waits_ms, greets=True):
    call = Call().add(AGENT, 500, ANSWERS[0]) if greets else Call()
    for wait_ms, question, answer in zip(waits_ms, (HELLO, ASK, PIZZA, SORRY), ANSWERS[1:], strict=False):
        call.add(CALLER, 600 + wait_ms % 700, question).add(AGENT, wait_ms, answer)
    return call


def measured(audio):
    """The records and the warnings of a stereo call."""
    with closing(RecordedCall()) as call:
        call.load([audio.astype(np.float32)])
        return rebuild(call.marks()), call.warnings


def answers_ms(records):
    return [record.answer_ms for record in records if not record.closing]
