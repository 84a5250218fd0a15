"""Piper, decoded in blocks so that a sentence starts to sound before all of it is made."""

import json
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soxr
from piper import PiperConfig, PiperVoice

from turnscope.core.audio_format import RATE, Audio
from turnscope.core.dialogue import Request
from turnscope.core.onnx_session import open_session
from turnscope.pipeline.model_scheduler import CancelToken, ModelScheduler, Priority
from turnscope.pipeline.providers.interfaces import TtsProvider
from turnscope.pipeline.providers.local.hums import HUM, hum
from turnscope.pipeline.providers.local.models.piper_voices import NOISE
from turnscope.pipeline.providers.local.models.runtime import run_options

# In latent frames of about 12 ms. Blocks grow, since each one buys the time to make the next.
_FIRST_BLOCK = 20
_MAX_BLOCK = 96
# The decoder sees this far to each side, so blocks join as if the sentence were decoded whole.
_CONTEXT = 12
# A prime, so that a long sentence which goes round the table does not line up with itself.
_NOISE_VALUES = 131_071


class PiperSynthesizer:
    def __init__(self, folder: Path, threads: int, cuda: bool = False, seed: int = 0) -> None:
        self._noise = np.random.default_rng(seed % 2**32).standard_normal(_NOISE_VALUES, np.float32)
        config = PiperConfig.from_dict(json.loads((folder / "voice.json").read_text()))
        self._voice = PiperVoice(open_session(folder / "encoder.onnx", threads, cuda), config)
        split = (folder / "decoder.onnx").exists()
        self._decoder = open_session(folder / "decoder.onnx", threads, cuda) if split else None
        # ONNX Runtime takes the CPU, and says nothing, when CUDA's provider cannot start.
        self.device = "cuda" if "CUDAExecutionProvider" in self._voice.session.get_providers() else "cpu"

    def blocks(self, text: str, cancel: CancelToken, stream: bool = True) -> Iterator[Audio]:
        for index, part in enumerate(HUM.split(text)):
            if index % 2:
                yield hum(part, lambda sound: np.concatenate(list(self._words(sound, cancel, False))))
            elif part.strip():
                yield from self._words(part, cancel, stream)

    def _words(self, text: str, cancel: CancelToken, stream: bool) -> Iterator[Audio]:
        options = run_options(cancel)
        for phonemes in filter(None, self._voice.phonemize(text)):
            resampler = soxr.ResampleStream(self._voice.config.sample_rate, RATE, 1)
            for block, last in self._sentence(phonemes, options, stream):
                yield resampler.resample_chunk(block, last=last)

    def say(self, text: str) -> Audio:
        return np.concatenate([np.zeros(0, np.float32), *self.blocks(text, CancelToken(), stream=False)])

    def _sentence(self, phonemes: list[str], options: Any, stream: bool) -> Iterator[tuple[Audio, bool]]:
        config = self._voice.config
        ids = self._voice.phonemes_to_ids(phonemes)
        speaker = {"sid": np.array([config.default_speaker_id], np.int64)} if config.num_speakers > 1 else {}
        inputs = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array([config.noise_scale, config.length_scale, config.noise_w_scale], np.float32),
            NOISE: self._noise,
        }
        latent = self._voice.session.run(None, inputs | speaker, options)[0]
        if self._decoder is None:
            yield latent.ravel(), True
            return
        frames = latent.shape[2]
        start, size = 0, _FIRST_BLOCK if stream else frames
        while start < frames:
            end, left = min(start + size, frames), max(start - _CONTEXT, 0)
            stretch = latent[:, :, left : end + _CONTEXT]
            audio = self._decoder.run(None, {self._decoder.get_inputs()[0].name: stretch} | speaker, options)[
                0
            ].ravel()
            hop = len(audio) // stretch.shape[2]
            yield audio[(start - left) * hop : (end - left) * hop], end == frames
            start, size = end, min(size * 2, _MAX_BLOCK)


class PiperTts(TtsProvider):
    def __init__(self, synthesizer: PiperSynthesizer, stream: bool, scheduler: ModelScheduler) -> None:
        self.device = synthesizer.device
        self._synthesizer = synthesizer
        self._stream = stream
        self._scheduler = scheduler

    async def warm_up(self) -> None:
        async for _ in self.speak("One moment, please.", Request("")):
            pass

    def speak(self, text: str, request: Request) -> AsyncGenerator[Audio]:
        cancel = CancelToken()
        return self._scheduler.stream(
            self._synthesizer.blocks(text, cancel, self._stream), Priority.SPEECH, cancel
        )
