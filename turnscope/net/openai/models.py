"""What OpenAI documents of its models, as of openai 3.76."""

import re
from typing import Any

DEFAULT_MODELS = {"stt": "gpt-transcribe", "tts": "gpt-realtime-2.1-mini", "realtime": "gpt-realtime-2.1"}
LIVE_TRANSCRIPTION_MODEL = "gpt-live-transcribe"
# The names that compatible servers take for whatever they have loaded.
COMPATIBLE_MODELS = {"stt": "whisper-1", "tts": "tts-1"}

_NEWER = "a newer model"
# A pattern, the day on which OpenAI ends those models, and what to use.
_ENDING = (
    (r"tts-1(-hd)?|gpt-4o-mini-tts.*", "2027-01-06", DEFAULT_MODELS["tts"]),
    (r"whisper-1|gpt-4o(-mini)?-transcribe.*", "2027-02-26", DEFAULT_MODELS["stt"]),
    (r"gpt-realtime(-mini)?(-2025.*)?", "2027-01-20", DEFAULT_MODELS["realtime"]),
    (r"gpt-realtime-2", "2027-06-01", DEFAULT_MODELS["realtime"]),
    (r"gpt-5\.(1|4-nano)(-20.*)?", "2027-04-01", _NEWER),
    (r"gpt-5\.[23]-chat-latest", "2026-08-10", _NEWER),
    (r"gpt-5(\.1)?-chat-latest", "2026-07-23", _NEWER),
    (r"(gpt-5(-mini|-nano)?|o3)(-20.*)?", "2026-12-11", _NEWER),
    (r"(gpt-4\.1-nano|gpt-4-turbo|o[34]-mini|o1)(-20.*)?|gpt-4o-2024-05-13", "2026-10-23", _NEWER),
    (r"gpt-4(-0613)?|gpt-3\.5-turbo(-0125)?", "2026-10-23", _NEWER),
    (r"gpt-4(\.1|o)(-mini)?(-20.*)?", "2027-01-14", _NEWER),
)


def end_of(model: str) -> str | None:
    """A warning, if OpenAI has announced the model's end. It reads true on either side of that day."""
    for pattern, day, successor in _ENDING:
        if re.fullmatch(pattern, model):
            return f"OpenAI has set {day} as the end date for {model}. Use {successor}."
    return None


def refuses_max_tokens(model: str) -> bool:
    """The reasoning models take only `max_completion_tokens`, also through a gateway."""
    return re.match(r"(\w+/)?(gpt-[5-9]|o[1-9](-|$))", model) is not None


def chat_refuses_tools(model: str, effort: object) -> bool:
    """From GPT-5.4 on, Chat Completions takes no tools while the model reasons, as later ones do by default.

    A gateway that puts a vendor before the name chooses the route itself.
    """
    if not (found := re.match(r"gpt-([5-9])(?:\.(\d+))?(-|$)", model)):
        return False
    version = int(found[1]), int(found[2] or 0)
    return version > (5, 4) if effort is None else version >= (5, 4) and effort != "none"


def is_realtime(model: str) -> bool:
    return "gpt-realtime" in model


def takes_realtime_reasoning(model: str) -> bool:
    return re.search(r"gpt-realtime-[2-9]([.-]|$)", model) is not None


def lacks_turn_detection(model: str) -> bool:
    return any(name in model for name in (LIVE_TRANSCRIPTION_MODEL, "gpt-realtime-whisper"))


def language_hint(model: str, language: str, own: dict[str, Any]) -> dict[str, Any]:
    """The field that gives a transcription's language, unless `own` has one: both together are refused."""
    if language == "auto" or any(name.startswith("language") for name in own):
        return {}
    takes_list = any(name in model for name in (DEFAULT_MODELS["stt"], LIVE_TRANSCRIPTION_MODEL))
    return {"languages": [language]} if takes_list else {"language": language}
