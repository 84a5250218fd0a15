"""Typed settings, and the presets. docs/settings.md describes each key."""

from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from turnscope.core.validation import Strict, key
from turnscope.pipeline.providers.settings import (
    LlmSettings,
    Milliseconds,
    RealtimeSettings,
    ServiceSettings,
    Share,
    SttSettings,
    TtsSettings,
)

BACKCHANNELS = (
    "huh um ah ha oh aha yeah yay yep yup yes okay ok right sure all alright i see got it you cool great"
)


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
    provider: Literal["silence", "smart"] = key("silence", "silence, or smart for Pipecat's Smart Turn.")
    silence_ms: Milliseconds = key(400, "The silence that ends a turn, vad.stop_ms included.")
    quick_ms: Milliseconds = key(240, "The same after a question.")
    patience_ms: Milliseconds = key(1200, "The same after an unfinished sentence.")
    threshold: Share = key(0.5, "Smart Turn's probability for an ending.")
    word_cues: bool = key(True, "Let the transcript's last words choose quick_ms or patience_ms.")
    speculate: bool = key(True, "Start on the reply before the turn is decided. Dropped guesses are billed.")
    hint_ms: Milliseconds = key(30, "The silence that starts a guess.")
    rejoin: bool = key(True, "Forget a reply that came too soon, and join the caller's two halves.")


class BargeInSettings(Strict):
    pause: bool = key(True, "Pause at the first sign of speech, then cancel or resume.")
    commit_ms: Milliseconds = key(900, "Speech this long cancels without waiting for its words.")
    resume_ms: Milliseconds = key(650, "The silence after a backchannel before the reply goes on.")
    backchannels: str = key(BACKCHANNELS, "Words that mean: go on.")


class FillerSettings(Strict):
    after_ms: Milliseconds | None = key(None, "Say the filler if the caller has waited this long.")
    text: str = key("One moment.", "The filler, synthesized before the call.", min_length=1)


class GreetingSettings(Strict):
    text: str | None = key(None, "What the agent says first, synthesized before the call.")


class OutputSettings(Strict):
    delay_ms: float = key(0, "A simulated playout delay for replay.", ge=0, le=10_000)


class LineSettings(Strict):
    delay_ms: float = key(0, "A simulated network delay, each way.", ge=0, le=10_000)
    jitter_ms: float = key(
        0, "The scale of each packet's further delay, which is half-normal.", ge=0, le=1000
    )
    buffer_ms: float | None = key(None, "Each end's playout buffer. Default: 3 jitter_ms.", ge=0, le=10_000)
    loss: Share = key(0, "The share of 20 ms packets that are lost, besides those that miss the buffer.")
    codec: Literal["none", "g711", "opus"] = key("none", "none, g711 or opus.")
    snr_db: float | None = key(
        None, "Adds noise at the caller's end, this far under the speech.", ge=-20, le=90
    )
    noise: str = key("pink", "pink, white, or an audio file.")

    @property
    def buffered_ms(self) -> float:
        return 3 * self.jitter_ms if self.buffer_ms is None else self.buffer_ms

    @property
    def impairs(self) -> bool:
        return bool(self.delay_ms or self.buffered_ms or self.jitter_ms or self.loss or self.codec != "none")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.noise != "pink" and self.snr_db is None:
            raise ValueError("noise needs a level. Add line.snr_db.")
        return self


class CallerSettings(Strict):
    gap_ms: Milliseconds = key(700, "The scripted caller's wait after a reply.")
    patience_ms: Milliseconds = key(15_000, "Its wait for a reply.")
    greeting_ms: Milliseconds = key(2000, "In call: its wait for the agent to speak first.")
    reply_end_ms: float = key(1200, "In call: the silence that shows a reply to be over.", ge=300, le=60_000)
    noise_dbfs: float = key(-60, "The noise floor under its audio.", ge=-120, le=-10)
    voice: str = key("en_US-kristin-medium", "Speaks scenario entries that have only text.")


class LiveSettings(Strict):
    echo: Literal["cancel", "half_duplex", "off"] = key("cancel", "cancel, half_duplex or off.")
    unreported_ms: float = key(0, "Delay that the sound devices do not report.", ge=0, le=2000)


class ComputeSettings(Strict):
    device: Literal["auto", "cpu", "cuda"] = key("auto", "auto, cpu or cuda.")
    threads: int = key(0, "For each model; 0 is the number of cores, up to 4.", ge=0, le=256)
    prioritize: bool = key(True, "Run one model step at a time, the most urgent first.")


class Settings(Strict):
    vad: VadSettings = VadSettings()
    turn: TurnSettings = TurnSettings()
    barge_in: BargeInSettings = BargeInSettings()
    stt: SttSettings = SttSettings()
    llm: LlmSettings = LlmSettings()
    tts: TtsSettings = TtsSettings()
    realtime: RealtimeSettings = RealtimeSettings()
    filler: FillerSettings = FillerSettings()
    greeting: GreetingSettings = GreetingSettings()
    output: OutputSettings = OutputSettings()
    line: LineSettings = LineSettings()
    caller: CallerSettings = CallerSettings()
    live: LiveSettings = LiveSettings()
    compute: ComputeSettings = ComputeSettings()
    budget: dict[str, float | str] = key({}, "Limits that make a run exit 1, such as latency.p95 = 800.")

    @field_validator("budget", mode="before")
    @classmethod
    def _flatten(cls, table: Any) -> Any:
        return dotted(table) if isinstance(table, dict) else table

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.speech_to_speech and (self.filler.after_ms is not None or self.greeting.text):
            raise ValueError("a filler or greeting needs TTS, and realtime has none. Remove one of them.")
        return self

    @property
    def speech_to_speech(self) -> bool:
        return self.realtime.provider != "off"

    @property
    def services(self) -> dict[str, ServiceSettings]:
        return {} if self.speech_to_speech else {"stt": self.stt, "llm": self.llm, "tts": self.tts}

    @property
    def simulated_line(self) -> list[str]:
        return ["line"] if self.line.impairs or self.line.snr_db is not None else []

    @property
    def simulated(self) -> list[str]:
        """The stages whose figures are made up rather than met."""
        services = [name for name, service in self.services.items() if service.provider == "sim"]
        return services + ["playout"] * bool(self.output.delay_ms or self.line.impairs) + self.simulated_line


def dotted(table: dict[str, Any]) -> dict[str, Any]:
    """Nested tables as one, with dots in its keys."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        inner = dotted(value) if isinstance(value, dict) else {"": value}
        flat |= {f"{name}.{rest}" if rest else name: one for rest, one in inner.items()}
    return flat


LOCAL_MODELS = {
    "stt": "openai/whisper-base",
    "llm": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "tts": "en_US-ljspeech-medium",
}

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "local": {},
    "fast": {"llm": {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "history_turns": 4}},
    "sim": {
        "vad": {"provider": "webrtc", "start_ms": 100},
        "turn": {
            "provider": "silence",
            "silence_ms": 200,
            "word_cues": False,
            "speculate": False,
            "rejoin": False,
        },
        "barge_in": {"pause": False},
        "stt": {"provider": "sim"},
        "llm": {"provider": "sim", "read_ahead": False},
        "tts": {"provider": "sim", "first_clause_words": 0, "trim_silence": False},
    },
}
