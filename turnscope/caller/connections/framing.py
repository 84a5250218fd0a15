"""The two framings: Twilio's Media Streams, and Pipecat's protobuf. No I/O."""

import base64
import itertools
import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from turnscope.caller.codecs import PHONE_RATE, from_ulaw, to_ulaw
from turnscope.core.audio_format import FRAME_MS, RATE, Pcm
from turnscope.core.resampling import Resampler, split_wav_header

Payload = str | bytes


@dataclass(frozen=True)
class Clear:
    """Drop the audio that has not been played."""


@dataclass(frozen=True)
class Bookmark:
    """To be sent back once the audio before it has played."""

    name: str


class Framing(ABC):
    def __init__(self, rate: int) -> None:
        self._down = Resampler(RATE, rate)
        self._size = rate * FRAME_MS // 1000
        self._up = Resampler(rate, RATE)

    @abstractmethod
    def opening(self) -> list[Payload]: ...

    @abstractmethod
    def audio(self, pcm: Pcm) -> Payload: ...

    @abstractmethod
    def read(self, message: Payload) -> Pcm | Clear | Bookmark | None:
        """What a message from the agent means. It raises ValueError for one in another framing."""

    def played(self, bookmark: Bookmark) -> list[Payload]:
        return []

    def closing(self) -> list[Payload]:
        return []

    def _clear(self) -> Clear:
        """The little that the resampler holds would otherwise click at the start of the next reply."""
        self._up = Resampler(self._up.from_rate, RATE)
        return Clear()

    def _outgoing(self, pcm: Pcm) -> Pcm:
        """The resampler gives the first frame short, and agents may count on whole ones."""
        converted = self._down.feed(pcm)
        missing = self._size - len(converted)
        return np.pad(converted, (missing, 0)) if missing > 1 else converted


class Twilio(Framing):
    def __init__(self, parameters: Mapping[str, str]) -> None:
        super().__init__(PHONE_RATE)
        self._parameters = dict(parameters)
        self._stream = f"MZ{secrets.token_hex(16)}"
        self._call = {"accountSid": "AC" + "0" * 32, "callSid": f"CA{secrets.token_hex(16)}"}
        self._sequence = itertools.count(1)
        self._chunks = itertools.count(1)

    def opening(self) -> list[Payload]:
        start = {
            **self._call,
            "streamSid": self._stream,
            "tracks": ["inbound"],
            "mediaFormat": {"encoding": "audio/x-mulaw", "sampleRate": PHONE_RATE, "channels": 1},
            "customParameters": self._parameters,
        }
        return [
            json.dumps({"event": "connected", "protocol": "Call", "version": "1.0.0"}),
            self._event("start", start),
        ]

    def audio(self, pcm: Pcm) -> Payload:
        chunk, payload = next(self._chunks), base64.b64encode(to_ulaw(self._outgoing(pcm))).decode()
        place = {"chunk": str(chunk), "timestamp": str((chunk - 1) * FRAME_MS)}
        return self._event("media", {"track": "inbound", **place, "payload": payload})

    def read(self, message: Payload) -> Pcm | Clear | Bookmark | None:
        event = json.loads(message)
        if event.get("event") == "media":
            return self._up.feed(from_ulaw(base64.b64decode(event["media"]["payload"])))
        if event.get("event") == "mark":
            return Bookmark(event["mark"]["name"])
        return self._clear() if event.get("event") == "clear" else None

    def played(self, bookmark: Bookmark) -> list[Payload]:
        return [self._event("mark", {"name": bookmark.name})]

    def closing(self) -> list[Payload]:
        return [self._event("stop", self._call)]

    def _event(self, name: str, details: Mapping[str, Any]) -> str:
        number = str(next(self._sequence))
        return json.dumps({"event": name, "sequenceNumber": number, "streamSid": self._stream, name: details})


class Protobuf(Framing):
    def __init__(self, rate: int) -> None:
        from pipecat.frames.protobufs import frames_pb2

        super().__init__(rate)
        self._rate = rate
        self._frame: Any = vars(frames_pb2)["Frame"]

    def opening(self) -> list[Payload]:
        """Bots made for Pipecat's clients wait for this before they greet. Others ignore it."""
        about = {"version": "2.0.0", "about": {"library": "turnscope"}}
        ready = {"label": "rtvi-ai", "type": "client-ready", "id": secrets.token_hex(4), "data": about}
        return [self._frame(message={"data": json.dumps(ready)}).SerializeToString()]

    def audio(self, pcm: Pcm) -> Payload:
        audio = {"audio": self._outgoing(pcm).tobytes(), "sample_rate": self._rate, "num_channels": 1}
        return bytes(self._frame(audio=audio).SerializeToString())

    def read(self, message: Payload) -> Pcm | Clear | None:
        from google.protobuf.message import DecodeError

        try:
            frame = self._frame.FromString(message)
        except (DecodeError, TypeError) as error:
            raise ValueError("not a protobuf frame") from error
        kind = frame.WhichOneof("frame")
        if kind != "audio":
            return self._clear() if kind == "interruption" else None
        rate, data = frame.audio.sample_rate, frame.audio.audio
        if data.startswith(b"RIFF"):
            rate, data = split_wav_header(data) or (rate, b"")
        if rate != self._up.from_rate:
            self._up = Resampler(rate, RATE)
        channels = np.frombuffer(data, np.int16).reshape(-1, frame.audio.num_channels or 1)
        return self._up.feed(channels.mean(axis=1).astype(np.int16))
