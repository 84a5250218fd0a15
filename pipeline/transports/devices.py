"""Finding audio devices. Only here is sounddevice imported, so that nothing else needs PortAudio."""

from dataclasses import dataclass
from typing import Any, Literal

from turnscope.core.errors import InputError

Direction = Literal["input", "output"]
# Windows lists each device once for each host API. Its default, MME, adds some 90 ms each way.
_QUICK_HOST_API = "Windows WASAPI"


@dataclass(frozen=True)
class Device:
    index: int
    name: str
    host_api: str
    rate: int
    input_channels: int
    output_channels: int
    default_for: tuple[Direction, ...]

    def channels(self, direction: Direction) -> int:
        return self.input_channels if direction == "input" else self.output_channels


def portaudio() -> Any:
    try:
        import sounddevice
    except Exception as error:  # OSError without the library; its own error if it cannot start.
        raise InputError(
            f"PortAudio, which live audio needs, cannot be used: {error}. Install it with "
            "`apt install libportaudio2`, `dnf install portaudio` or `brew install portaudio`. "
            "`turnscope replay` works without it."
        ) from error
    return sounddevice


def list_devices() -> list[Device]:
    library = portaudio()
    defaults: dict[Direction, int] = {"input": library.default.device[0], "output": library.default.device[1]}
    for api in library.query_hostapis():
        for direction in defaults:
            if api["name"] == _QUICK_HOST_API and api[f"default_{direction}_device"] >= 0:
                defaults[direction] = api[f"default_{direction}_device"]
    devices = [
        Device(
            index=index,
            name=found["name"],
            host_api=library.query_hostapis(found["hostapi"])["name"],
            rate=round(found["default_samplerate"]),
            input_channels=found["max_input_channels"],
            output_channels=found["max_output_channels"],
            default_for=tuple(direction for direction, default in defaults.items() if default == index),
        )
        for index, found in enumerate(library.query_devices())
    ]
    if not devices:
        raise InputError(
            "No audio device was found. Connect a microphone and a speaker, or start the sound server. "
            "`turnscope replay` needs no device."
        )
    return devices


def choose_device(direction: Direction, wanted: str | None) -> Device:
    """The device with this number, name or part of a name, or else the system's default."""
    usable = [device for device in list_devices() if device.channels(direction)]
    if wanted is None:
        matches = [device for device in usable if direction in device.default_for]
    else:
        matches = [device for device in usable if wanted in (str(device.index), device.name)]
        if not wanted.isdigit():
            matches = matches or [device for device in usable if wanted.lower() in device.name.lower()]
    matches = [device for device in matches if device.host_api == _QUICK_HOST_API] or matches
    if len(matches) == 1:
        return matches[0]
    if not usable:
        raise InputError(f"No {direction} device was found. Connect one, then see `turnscope devices`.")
    problem = "There is no default" if wanted is None else f"{wanted!r} does not name one"
    choices = ", ".join(f"{device.index} ({device.name}, {device.host_api})" for device in matches or usable)
    raise InputError(f"{problem} {direction} device. Choose with --{direction} from: {choices}.")
