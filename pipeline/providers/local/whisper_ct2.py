"""Whisper on faster-whisper: for CUDA, and for ready CTranslate2 models."""

from pathlib import Path

import numpy as np
from faster_whisper import WhisperModel

from turnscope.core.audio_format import RATE, Audio
from turnscope.pipeline.model_scheduler import CancelToken
from turnscope.pipeline.providers.local.whisper import FULL_WINDOW, Decoded, Languages

# With a shorter window, or less silence at its end, the decoder soon starts to repeat itself.
_MIN_WINDOW = 10 * RATE
_SILENT_END = 4 * RATE
_HOP = 160


class FasterWhisper:
    def __init__(self, folder: Path, language: str, threads: int, device: str) -> None:
        self._model = WhisperModel(str(folder), device, compute_type="auto", cpu_threads=threads)
        self.device: str = self._model.model.device
        self._languages = Languages(self._model.hf_tokenizer, language)

    def decode(self, audio: Audio, short: bool, draft: str, max_tokens: int, cancel: CancelToken) -> Decoded:
        """Decodes one window.

        Not `WhisperModel.transcribe`, which always pads to 30 s. It can stop only halfway.
        """
        size = min(max(_MIN_WINDOW, len(audio) + _SILENT_END), FULL_WINDOW) if short else FULL_WINDOW
        features = self._model.feature_extractor(np.pad(audio, (0, size - len(audio))))
        cancel.check()
        encoded = self._model.encode(features[:, : size // _HOP])
        cancel.check()
        tokenizer = self._languages.chosen or self._languages.tokenizer(
            self._model.model.detect_language(encoded)[0][0][0].strip("<|>")
        )
        prompt = [*tokenizer.sot_sequence, tokenizer.no_timestamps]
        result = self._model.model.generate(
            encoded,
            [prompt],
            beam_size=1,
            # CTranslate2 gives the text half of this.
            max_length=2 * max(max_tokens, len(prompt)),
            return_scores=True,
            return_no_speech_prob=True,
        )[0]
        tokens = result.sequences_ids[0]
        return Decoded(tokenizer.decode(tokens), len(tokens), result.scores[0], result.no_speech_prob)
