"""Every silence in real turns, with the evidence that the agent would have there. No clock is involved."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.support.corpus import MIN_PAUSE_MS, recordings
from turnscope.audio_fixtures.audio import read_mono
from turnscope.config.loading import load_settings
from turnscope.core.audio_format import FRAME, RATE, SAMPLES_PER_MS, Audio, to_pcm
from turnscope.core.dialogue import Message, Request
from turnscope.instrumentation.detection.speech_edges import find_speech
from turnscope.pipeline.processors.voice_gate import VoiceGate, Voicing
from turnscope.pipeline.providers.interfaces import LlmProvider
from turnscope.pipeline.stack import Stack, open_stack
from turnscope.pipeline.turns.analyzers import LEAD_IN_MS
from turnscope.pipeline.turns.signals import TurnSoFar

PRESETS = ("fast", "local")
_PAD_MS, _PRE_ROLL_MS, _PARTIAL_AGE_MS = 1000, 360, 380
_TURNS_A_CALL = 5
# For recordings that do not say what came before them.
_PROMPTS = ("Hello! How can I help you today?", "Of course, I can help with that.", "I'm sorry to hear that.")


@dataclass(frozen=True)
class HeardSilence:
    """Times are in ms from the start of the padded clip."""

    # Where the VAD's silence begins, which is what a wait counts from, and where it next hears speech.
    since_ms: float
    until_ms: float | None
    text: str
    # For each preset, each signal's probability that the turn is over.
    evidence: dict[str, dict[str, float]]


@dataclass(frozen=True)
class HeardTurn:
    file: str
    corpus: str
    end_ms: float
    pauses_ms: list[tuple[float, float]]
    silences: list[HeardSilence]

    def is_end(self, silence: HeardSilence) -> bool:
        return silence.until_ms is None or silence.until_ms > self.end_ms


def heard_turns(cache: Path) -> list[HeardTurn]:
    """The turns in `pauses`. Each is heard once and kept in `cache`, so a run that is stopped can go on."""
    path = cache / "silences.jsonl"
    cache.mkdir(parents=True, exist_ok=True)
    path.touch()
    if waiting := recordings("pauses")[len(path.read_text().splitlines()) :]:
        asyncio.run(_hear_all(waiting, path))
    return [
        HeardTurn(**one | {"silences": [HeardSilence(**silence) for silence in one["silences"]]})
        for one in map(json.loads, path.read_text().splitlines())
    ]


def on_the_line(path: Path) -> Audio:
    """A clip as `replay` plays it, over a noise floor."""
    audio = np.pad(read_mono(path, RATE), _PAD_MS * SAMPLES_PER_MS)
    return audio + np.random.default_rng(0).standard_normal(len(audio), np.float32) / np.float32(1000)


def voicings(audio: Audio, stack: Stack) -> Iterator[tuple[int, Voicing]]:
    gate = VoiceGate(stack.settings.vad, stack.settings.turn.hint_ms)
    for at in range(0, len(audio) - FRAME + 1, FRAME):
        for event in gate.feed(to_pcm(audio[at : at + FRAME]).tobytes()):
            yield (at + FRAME) // SAMPLES_PER_MS, event


async def _hear_all(clips: Sequence[tuple[Path, dict[str, Any]]], path: Path) -> None:
    # The presets differ only in their LLM, so the other signals are asked once.
    own = ["compute.threads=1", "tts.provider=sim"]
    async with (
        open_stack(load_settings("fast", None, own)) as stack,
        open_stack(load_settings("local", None, [*own, "stt.provider=sim", "turn.analyzer=off"])) as local,
    ):
        for index, (clip, line) in enumerate(clips):
            if index % _TURNS_A_CALL == 0:
                said = "Hello."
                history = [Message(role="system", content=stack.settings.llm.system_prompt)]
            prompt = line.get("heard_before", "")
            reply = prompt.capitalize() + "." if prompt else _PROMPTS[index % len(_PROMPTS)]
            history += [Message(role="user", content=said), Message(role="assistant", content=reply)]
            audio = on_the_line(clip)
            silences = await _silences(audio, history, stack, local.llm)
            said = silences[-1].text if silences else said
            speech = find_speech(lambda audio=audio: [audio])
            gaps = [(one.end_ms, following.start_ms) for one, following in pairwise(speech)]
            pauses = [(start, end) for start, end in gaps if end - start >= MIN_PAUSE_MS]
            turn = HeardTurn(clip.name, line["set"], speech[-1].end_ms, pauses, silences)
            with path.open("a") as file:
                print(json.dumps(asdict(turn)), file=file)


async def _silences(
    audio: Audio, history: list[Message], stack: Stack, larger: LlmProvider
) -> list[HeardSilence]:
    def between(start_ms: int, end_ms: int) -> Audio:
        return audio[max(start_ms, 0) * SAMPLES_PER_MS : end_ms * SAMPLES_PER_MS]

    events = list(voicings(audio, stack))
    starts = [ms for ms, event in events if event is Voicing.STARTED]
    found, kept, kept_ms, text = [], audio[:0], 0, ""
    for (hint_ms, _), (stop_ms, event) in pairwise(events):
        if event is not Voicing.STOPPED:
            continue
        start_ms = max(ms for ms in starts if ms < stop_ms)
        from_ms = max(start_ms - _PRE_ROLL_MS, kept_ms)
        speech = np.r_[kept, between(from_ms, hint_ms)]
        # In a call, the final transcript builds on a partial.
        partial = await stack.stt.transcribe(
            speech[: -_PARTIAL_AGE_MS * SAMPLES_PER_MS], Request(""), text, False
        )
        transcript = await stack.stt.transcribe(speech, Request(""), partial.text)
        kept, kept_ms, text = np.r_[kept, between(from_ms, stop_ms)], stop_ms, transcript.text
        sound = asyncio.get_running_loop().create_future()
        sound.set_result(between(starts[0] - LEAD_IN_MS, stop_ms))
        messages = [*history, Message(role="user", content=text)]
        turn = TurnSoFar(Request(""), transcript, messages, lambda sound=sound: sound)
        given = {name: await signal(turn) for name, signal in stack.signals.items()} if text else {}
        evidence = {"fast": given, "local": given | {"llm": await larger.ending(messages, Request(""))}}
        found.append(
            HeardSilence(
                stop_ms - stack.settings.vad.stop_ms,
                next((ms for ms in starts if ms > stop_ms), None),
                text,
                {
                    preset: {name: p for name, p in own.items() if text and p is not None}
                    for preset, own in evidence.items()
                },
            )
        )
    return found
