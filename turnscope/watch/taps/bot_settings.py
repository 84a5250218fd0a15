"""Reading the settings that a bot really runs with, so that advice and comparisons need not guess them.

Most are private to the framework, so one that a release has moved is left out. Text is read only where it
is one of the framework's own modes or a class's name, and so no prompt or key can be among the values.
"""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

Values = dict[str, float | bool | str]
Readings = Iterator[tuple[str, object]]
# Where the bot's code is. The recorder stores its commit in place of this.
SOURCE = "source"


def pipecat_settings(processor: Any) -> Values:
    """Those of one processor. Most have none."""
    return _read(processor, (_pipecat_vad, _pipecat_turns, _pipecat_services, _pipecat_transport))


def livekit_settings(activity: Any) -> Values:
    return _read(activity, (_livekit_options, _livekit_vad, _livekit_nodes)) | _source()


def _read(owner: Any, readers: Iterable[Callable[[Any], Readings]]) -> Values:
    values: Values = {}
    for reader in readers:
        # These are the bot's objects, whose properties may raise anything.
        with suppress(Exception):
            for name, value in reader(owner):
                if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
                    values[name] = value
    return values


def _at(owner: Any, path: str) -> Any:
    for name in path.split("."):
        owner = getattr(owner, name, None)
    return owner


def _numbers(owner: Any, prefix: str, *names: str) -> Readings:
    for name in names:
        value = owner.get(name) if isinstance(owner, dict) else getattr(owner, name, None)
        if isinstance(value, int | float):
            yield prefix + name, value


def _class_of(*objects: object) -> str | None:
    return ", ".join(type(one).__name__ for one in objects if one is not None) or None


def _is(processor: object, name: str) -> bool:
    return any(base.__name__ == name for base in type(processor).__mro__)


def _source() -> Values:
    """The bot's file, or else its folder, as when it is started by uvicorn."""
    with suppress(Exception):
        files = (Path(word).resolve() for word in sys.argv if word.endswith(".py"))
        own = (one for one in files if "site-packages" not in one.parts and one.is_file())
        return {SOURCE: str(next(own, None) or Path.cwd())}
    return {}


def _pipecat_vad(processor: Any) -> Readings:
    if (vad := _at(processor, "_vad_controller._vad_analyzer")) is not None:
        yield "vad_analyzer", _class_of(vad)
        yield from _numbers(vad.params, "VADParams.", "stop_secs", "start_secs", "confidence", "min_volume")


def _pipecat_turns(processor: Any) -> Readings:
    if (controller := _at(processor, "_user_turn_controller")) is None:
        return
    yield "user_turn_stop_timeout", _at(controller, "_user_turn_stop_timeout")
    yield from _numbers(_at(processor, "_params"), "", "filter_incomplete_user_turns", "user_idle_timeout")
    yield "user_turn_strategies", _class_of(_at(processor, "_params.user_turn_strategies"))
    strategies = controller._user_turn_strategies
    stops = [_at(one, "inner") or one for one in strategies.stop]
    yield "start_strategies", _class_of(*strategies.start)
    yield "stop_strategies", _class_of(*stops)
    for stop in stops:
        yield "user_speech_timeout", _at(stop, "_user_speech_timeout")
        yield "turn_analyzer", _class_of(_at(stop, "_turn_analyzer"))
        yield from _numbers(_at(stop, "config"), "", "incomplete_short_timeout", "incomplete_long_timeout")
        timings = ("stop_secs", "pre_speech_ms", "max_duration_secs")
        yield from _numbers(_at(stop, "_turn_analyzer.params"), "SmartTurnParams.", *timings)


def _pipecat_services(processor: Any) -> Readings:
    if _is(processor, "STTService"):
        yield "ttfs_p99_latency", _at(processor, "_ttfs_p99_latency")
    elif _is(processor, "TTSService"):
        yield "text_aggregation_mode", _at(processor, "_text_aggregation_mode.value")
    elif _is(processor, "LLMTextProcessor"):
        yield "text_aggregator", _class_of(_at(processor, "_text_aggregator"))


def _pipecat_transport(processor: Any) -> Readings:
    if _is(processor, "BaseInputTransport"):
        yield from _source().items()
        yield "audio_in_filter", _class_of(_at(processor, "_params.audio_in_filter"))
    elif _is(processor, "BaseOutputTransport"):
        yield from _numbers(_at(processor, "_params"), "", "audio_out_10ms_chunks")


def _livekit_options(activity: Any) -> Readings:
    delays = _at(activity, "endpointing_opts") or {}
    yield from _numbers(delays, "endpointing.", "min_delay", "max_delay")
    yield "endpointing.mode", delays.get("mode")
    yield from _numbers(
        _at(activity, "preemptive_generation_opts"),
        "preemptive_generation.",
        *("enabled", "preemptive_tts", "max_speech_duration", "max_retries"),
    )
    yield from _numbers(
        _at(activity, "session.options.interruption"),
        "interruption.",
        *("enabled", "min_duration", "min_words", "resume_false_interruption", "false_interruption_timeout"),
    )
    detection = _at(activity, "_turn_detection")
    yield "turn_detection", detection if isinstance(detection, str) else _class_of(detection)


def _livekit_vad(activity: Any) -> Readings:
    names = ("min_silence_duration", "min_speech_duration", "activation_threshold")
    yield from _numbers(_at(activity, "vad._opts"), "", *names)
    yield "stt_streams", _at(activity, "stt.capabilities.streaming")


def _livekit_nodes(activity: Any) -> Readings:
    """The bot's own classes that change what the LLM reads or what TTS says."""
    own = [one for one in type(activity.agent).__mro__ if not one.__module__.startswith("livekit.")]
    for node in ("llm_node", "tts_node"):
        yield node, ", ".join(one.__name__ for one in own if node in vars(one)) or None
