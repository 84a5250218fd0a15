"""The models that `analyze` is handed when a flag asks for one. Each loads once in each process."""

import asyncio
import functools
import json
import shutil
from pathlib import Path

from turnscope.analyze.speakers import SEGMENTATION_MODEL, SpeakerSeparator
from turnscope.analyze.words import Transcriber
from turnscope.core.audio_format import Audio


@functools.cache
def load_separator() -> SpeakerSeparator:
    from turnscope.pipeline.providers.local.models import store

    repository, name = SEGMENTATION_MODEL

    def fetch(folder: Path) -> None:
        model = store.download_file(repository, name, remedy="--mono needs this 6 MB model.")
        shutil.copyfile(model, folder / "model.onnx")

    return SpeakerSeparator(store.converted(repository, "speakers-1", fetch) / "model.onnx")


@functools.cache
def load_transcriber(model: str | None, language: str, threads: int) -> Transcriber:
    from turnscope.config.loading import load_settings
    from turnscope.core.dialogue import Request
    from turnscope.pipeline.model_scheduler import ModelScheduler
    from turnscope.pipeline.providers.interfaces import SttProvider
    from turnscope.pipeline.service_settings import Setup

    # The short window saves time in a live call at some cost in words, and here there is no hurry.
    chosen = {
        "stt.model": model,
        "stt.language": language,
        "stt.short_window": False,
        "compute.threads": threads,
    }
    settings = load_settings(
        "local", None, [f"{key}={json.dumps(value)}" for key, value in chosen.items() if value is not None]
    )
    settings.stt.check()
    stt: SttProvider = settings.stt.build(Setup(ModelScheduler(), settings.compute))

    def transcribe(audio: Audio) -> str:
        return asyncio.run(stt.transcribe(audio, Request(""))).text

    return transcribe
