"""Reading the settings that a bot really runs with, so that advice and comparisons need not guess them."""

from typing import Any

Values = dict[str, float | bool | str]


def pipecat_settings(processor: Any) -> Values:
    """Those of one processor. Most have none."""
    vad = getattr(getattr(processor, "_params", None), "vad_analyzer", None)
    return {"VADParams.stop_secs": vad.params.stop_secs} if vad else {}


def livekit_settings(activity: Any) -> Values:
    return {f"endpointing.{name}": activity.endpointing_opts[name] for name in ("min_delay", "max_delay")}
