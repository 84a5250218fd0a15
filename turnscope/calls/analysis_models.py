"""The models that `analyze` is handed when a flag asks for one. Each loads once in each process."""

import asyncio
import functools
import json
import shutil
from pathlib import Path

from turnscope.analyze.speakers import SEGMENTATION_MODEL, SpeakerSeparator
from turnscope.analyze.words import Transcriber
from turnscope.core.audio_format import Audio
from turnscope.core.errors import InputError
from turnscope.core.secrets import brief


@functools.cache
def load_separator() -> SpeakerSeparator:
    from turnscope.pipeline.providers.local.models import store

    repository, name = SEGMENTATION_MODEL

    def fetch(folder: Path) -> None:
        shutil.copyfile(store.download_file(repository, name), folder / "model.onnx")

    try:
        folder = store.converted(repository, "speakers-1", fetch)
    except InputError as error:
        raise InputError(
            f"--mono needs the 6 MB model {repository}: {brief(error.__cause__)}. "
            "Check the network, and that the disk has room."
        ) from error
    return SpeakerSeparator(folder / "model.onnx")


@functools.cache
def load_transcriber(model: str | None, language: str, threads: int) -> Transcriber:
    from turnscope.config.loading import load_settings
    from turnscope.core.dialogue import Request
    from turnscope.pipeline.model_scheduler import ModelScheduler
    from turnscope.pipeline.providers.interfaces import SttProvider
    from turnscope.pipeline.providers.registry import Setup, provider_for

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
    whisper = provider_for("stt", "local")
    whisper.check(settings)
    stt: SttProvider = whisper.build(Setup(settings, 0, ModelScheduler()))

    def transcribe(audio: Audio) -> str:
        return asyncio.run(stt.transcribe(audio, Request(""))).text

    return transcribe
