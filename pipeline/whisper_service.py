"""The short-window Whisper as an ordinary Pipecat STT service, for a bot that is not ours."""

import re
from collections.abc import AsyncGenerator
from typing import Any

import soxr
from pipecat.frames.frames import ErrorFrame, Frame, StartFrame, TranscriptionFrame
from pipecat.services.settings import STTSettings
from pipecat.services.stt_service import SegmentedSTTService
from pipecat.transcriptions.language import Language
from pipecat.utils.time import time_now_iso8601
from pipecat.utils.types import is_given

from turnscope.core.audio_format import RATE, to_audio
from turnscope.core.dialogue import Request
from turnscope.core.errors import InputError
from turnscope.core.validation import validate
from turnscope.pipeline.model_scheduler import ModelScheduler, Priority
from turnscope.pipeline.providers.interfaces import SttProvider
from turnscope.pipeline.providers.local.settings import LOCAL_MODELS
from turnscope.pipeline.service_settings import Setup
from turnscope.pipeline.settings import AgentSettings

# The names that Pipecat's own service takes for OpenAI's checkpoints.
_SIZE = re.compile(r"(tiny|base|small|medium)(\.en)?|large(-v\d(-turbo)?)?")
# As Pipecat assumes for its own. A transcript is marked final, so a turn does not wait this long.
_LATENCY_P99_S = 1.0


class WhisperSTTService(SegmentedSTTService):
    """Takes the place of Pipecat's `WhisperSTTService`, and encodes only the speech rather than 30 s.

    `model` is a size such as "base", a Hugging Face name or a folder. A `language` of None detects it.
    """

    Settings = STTSettings

    def __init__(
        self,
        *,
        model: str = LOCAL_MODELS["stt"],
        language: Language | str | None = Language.EN,
        device: str = "cpu",
        threads: int = 0,
        settings: STTSettings | None = None,
        **options: Any,
    ) -> None:
        own = STTSettings(model=model, language=language)
        if settings:
            if any(getattr(settings, name, None) for name in ("hotwords", "initial_prompt")):
                raise InputError("This Whisper takes no hotwords or initial_prompt. Remove them.")
            own.model = settings.model if is_given(settings.model) else model
            own.language = settings.language if is_given(settings.language) else language
        # Pipecat pads a segment so that its last word is heard. This Whisper brings its own silence.
        defaults: dict[str, Any] = {"trailing_silence_secs": 0, "ttfs_p99_latency": _LATENCY_P99_S}
        super().__init__(settings=own, **(defaults | options))
        self._compute = {"device": device, "threads": threads}
        self._scheduler = ModelScheduler()
        self._whisper = self._load()

    @property
    def wants_wav_segments(self) -> bool:
        return False

    def can_generate_metrics(self) -> bool:
        return True

    async def start(self, frame: StartFrame) -> None:
        await super().start(frame)
        await self._whisper.warm_up()

    async def cleanup(self) -> None:
        await super().cleanup()  # type: ignore[no-untyped-call]
        self._scheduler.close()

    async def run_stt(self, audio: bytes) -> AsyncGenerator[Frame]:
        await self.start_processing_metrics()
        try:
            if self._loaded != self._chosen:
                self._whisper = await self._scheduler.run(self._load, Priority.TRANSCRIPT)
        except InputError as error:
            yield ErrorFrame(str(error))
            return
        speech = soxr.resample(to_audio(audio), self.sample_rate, RATE)
        text = (await self._whisper.transcribe(speech, Request(""))).text
        await self.stop_processing_metrics()
        if text:
            known = self._chosen["language"] in set(Language)
            language = Language(self._chosen["language"]) if known else None
            yield TranscriptionFrame(text, self._user_id, time_now_iso8601(), language)

    @property
    def _chosen(self) -> dict[str, str]:
        """The model and the language. An `STTUpdateSettingsFrame` can change them in mid-call."""
        model, language = str(self._settings.model), self._settings.language
        return {
            "model": f"openai/whisper-{model}" if _SIZE.fullmatch(model) else model,
            "language": str(language).partition("-")[0] if language else "auto",
        }

    def _load(self) -> SttProvider:
        chosen = self._chosen
        settings = validate(AgentSettings, {"stt": chosen, "compute": self._compute}, "WhisperSTTService")
        settings.stt.check()
        built: SttProvider = settings.stt.build(Setup(self._scheduler, settings.compute))
        self._loaded = chosen
        return built
