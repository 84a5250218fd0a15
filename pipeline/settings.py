"""The agent's settings. docs/settings.md describes each key."""

import re
from pathlib import PurePath
from typing import Literal, Self

from pydantic import model_validator

from turnscope.core.validation import Milliseconds, Share, Strict, key
from turnscope.pipeline.service_settings import (
    LlmSettings,
    RealtimeSettings,
    ServiceSettings,
    SttSettings,
    TtsSettings,
)
from turnscope.pipeline.tool_settings import TOOL_NAME, ToolSettings

BACKCHANNELS = (
    "huh um ah ha oh aha yeah yay yep yup yes okay ok right sure all alright i see got it you cool great"
)
# `turn.silence_ms` for the providers other than scored, unless it is given.
FIXED_SILENCE_MS = 400


class VadSettings(Strict):
    provider: Literal["webrtc", "silero"] = key("silero", "silero, or webrtc: cheaper, but fooled by noise.")
    start_ms: Milliseconds = key(60, "How long speech must last.")
    stop_ms: Milliseconds = key(200, "How long silence must last.")
    threshold: Share = key(0.6, "Silero's probability for speech.")
    sure_threshold: float = key(0.75, "Silero's probability at which one window is enough.", ge=0)
    voicing: Share = key(0.6, "How periodic a sound must be to start speech over noise; 0 for no check.")
    loud_voice_db: float = key(
        15, "A pitched sound this far over the background needs little of Silero; 0 for off.", ge=0, le=100
    )
    aggressiveness: int = key(3, "webrtcvad's mode.", ge=0, le=3)


class TurnSettings(Strict):
    provider: Literal["scored", "silence", "smart"] = key(
        "scored", "scored weighs all the evidence, silence is a timeout, and smart asks only the analyzer."
    )
    analyzer: str = key("smart-turn", "smart-turn, off, or the import path of a Pipecat turn analyzer.")
    silence_ms: Milliseconds = key(
        550, "The silence that ends a turn, vad.stop_ms included. With scored, the wait varies around it."
    )
    quick_ms: Milliseconds = key(240, "For silence and smart: the same after a question.")
    patience_ms: Milliseconds = key(
        1200, "The same after an unfinished sentence. With scored, it is the wait during dictation."
    )
    threshold: Share = key(0.5, "For smart: the analyzer's probability for an ending.")
    word_cues: bool = key(True, "Let the transcript's last words lengthen or shorten the wait.")
    speculate: bool = key(True, "Start on the reply before the turn is decided. Dropped guesses are billed.")
    hint_ms: Milliseconds = key(30, "The silence that starts a guess.")
    rejoin: bool = key(True, "Forget a reply that came too soon, and join the caller's two halves.")


class BargeInSettings(Strict):
    pause: bool = key(True, "Pause at the first sign of speech, then cancel or resume.")
    commit_ms: Milliseconds = key(1200, "Speech this long cancels without waiting for its words.")
    resume_ms: Milliseconds = key(240, "The silence after a backchannel before the reply goes on.")
    backchannels: str = key(BACKCHANNELS, "Words that mean: go on.")


class FillerSettings(Strict):
    after_ms: Milliseconds | None = key(None, "Say the filler if the caller has waited this long.")
    text: str = key("One moment.", "The filler, synthesized before the call.", min_length=1)


class GreetingSettings(Strict):
    text: str | None = key(None, "What the agent says first, synthesized before the call.")


class LiveSettings(Strict):
    echo: Literal["cancel", "half_duplex", "off"] = key("cancel", "cancel, half_duplex or off.")
    unreported_ms: float = key(0, "Delay that the sound devices do not report.", ge=0, le=2000)


class ComputeSettings(Strict):
    device: Literal["auto", "cpu", "cuda"] = key("auto", "auto, cpu or cuda.")
    threads: int = key(0, "For each model; 0 is the number of cores, up to 4.", ge=0, le=256)
    prioritize: bool = key(True, "Run one model step at a time, the most urgent first.")


class AgentSettings(Strict):
    vad: VadSettings = VadSettings()
    turn: TurnSettings = TurnSettings()
    barge_in: BargeInSettings = BargeInSettings()
    stt: SttSettings = SttSettings()
    llm: LlmSettings = LlmSettings()
    tts: TtsSettings = TtsSettings()
    realtime: RealtimeSettings = RealtimeSettings()
    tools: dict[str, ToolSettings] = key({}, "A table for each tool that the model may call.")
    filler: FillerSettings = FillerSettings()
    greeting: GreetingSettings = GreetingSettings()
    live: LiveSettings = LiveSettings()
    compute: ComputeSettings = ComputeSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.speech_to_speech and self.prepared_texts:
            raise ValueError("a filler or greeting needs TTS, and realtime has none. Remove one of them.")
        if self.tools and "tools" in (self.realtime if self.speech_to_speech else self.llm).parameters:
            raise ValueError(
                "`tools` among the model's parameters would replace [tools]. Remove one of them."
            )
        for name, tool in self.tools.items():
            if not TOOL_NAME.fullmatch(name):
                raise ValueError(f"{name!r:.80} cannot name a tool. Use up to 64 of A-Z, a-z, 0-9, _ and -.")
            self._check_turns_kept(f"tools.{name}.turns", max(tool.turns or [0]))
        self._check_turns_kept("llm.replies", len(self.llm.replies))
        return self

    def _check_turns_kept(self, setting: str, last_turn: int) -> None:
        if self.llm.provider == "sim" and last_turn > self.llm.history_turns:
            raise ValueError(
                f"{setting} counts the turns in the context, which keeps {self.llm.history_turns}. "
                "Raise llm.history_turns."
            )

    @property
    def prepared_texts(self) -> list[str]:
        """The greeting and the fillers, which are synthesized before the call."""
        texts = [self.greeting.text, None if self.filler.after_ms is None else self.filler.text]
        return [text for text in [*texts, *(tool.filler for tool in self.tools.values())] if text]

    @property
    def spoken_language(self) -> str:
        """The language of the replies: a Piper voice's own, or else the caller's."""
        own = voice_language(self.tts.model or "") if self.tts.provider == "local" else None
        return own or self.stt.language

    @property
    def speech_to_speech(self) -> bool:
        return self.realtime.provider != "off"

    @property
    def services(self) -> dict[str, ServiceSettings]:
        return {} if self.speech_to_speech else {"stt": self.stt, "llm": self.llm, "tts": self.tts}

    @property
    def simulated(self) -> list[str]:
        """The stages whose figures are made up rather than met."""
        services = [name for name, service in self.services.items() if service.provider == "sim"]
        return services + ["tool"] * any(tool.function is None for tool in self.tools.values())


def voice_language(voice: str) -> str | None:
    """The language in a Piper voice's name, or in its file's."""
    found = re.match(r"([a-z]{2,3})_[A-Z]{2}-", PurePath(voice).name)
    return found[1] if found else None


LOCAL_MODELS = {
    "stt": "openai/whisper-base",
    "llm": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "tts": "en_US-ljspeech-medium",
}
