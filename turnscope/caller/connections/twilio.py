"""Twilio's Media Streams, as strict as Twilio's documentation says that it is. No I/O."""

import base64
import hmac
import itertools
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from turnscope.caller.codecs import PHONE_RATE, from_ulaw, to_ulaw
from turnscope.caller.connections.base import (
    AgentConnection,
    AgentEvent,
    Bookmark,
    Clear,
    Dial,
    FrameResampler,
    ReceivedAudio,
    Trouble,
)
from turnscope.caller.connections.websocket import Framing, FramingError, Payload, WebSocketConnection
from turnscope.core.audio_format import FRAME_MS, RATE, Pcm
from turnscope.core.resampling import Resampler
from turnscope.core.secrets import brief

# The events that Twilio takes from an agent, and the one field in the body of each that has a body.
_BODY_FIELD = {"media": "payload", "mark": "name", "clear": None}
# MP3's mark is only three letters, which mu-law audio could spell, so its version is taken too.
_FILE_HEADERS = (b"RIFF", b".snd", b"OggS", b"fLaC", b"ID3\x03", b"ID3\x04")
_MAX_QUOTED = 40


def connect(dial: Dial) -> AgentConnection:
    ids = (dial.options[name] for name in ("account_sid", "call_sid", "stream_sid"))
    return WebSocketConnection(dial, Twilio(dial.parameters, *ids))


def signature(url: str, auth_token: str) -> str:
    """The X-Twilio-Signature of a handshake. It has no form fields, so only the URL is signed."""
    signed = re.sub(r"(?<=://)[^/?#]*@", "", url, count=1)
    return base64.b64encode(hmac.digest(auth_token.encode(), signed.encode(), "sha1")).decode()


class Twilio(Framing):
    def __init__(
        self,
        parameters: Mapping[str, str],
        account_sid: str | None = None,
        call_sid: str | None = None,
        stream_sid: str | None = None,
    ) -> None:
        self._parameters = dict(parameters)
        self._stream = stream_sid or f"MZ{secrets.token_hex(16)}"
        self._call = {
            "accountSid": account_sid or "AC" + "0" * 32,
            "callSid": call_sid or f"CA{secrets.token_hex(16)}",
        }
        self._sequence = itertools.count(1)
        self._chunks = itertools.count(1)
        self._outgoing = FrameResampler(PHONE_RATE)
        self._incoming = Resampler(PHONE_RATE, RATE)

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
        chunk, payload = next(self._chunks), base64.b64encode(to_ulaw(self._outgoing.feed(pcm))).decode()
        place = {"chunk": str(chunk), "timestamp": str((chunk - 1) * FRAME_MS)}
        return self._event("media", {"track": "inbound", **place, "payload": payload})

    def key(self, key: str) -> Payload:
        return self._event("dtmf", {"track": "inbound_track", "digit": key})

    def played(self, bookmark: Bookmark) -> list[Payload]:
        return [self._event("mark", {"name": bookmark.name})]

    def closing(self) -> list[Payload]:
        return [self._event("stop", self._call)]

    def read(self, message: Payload) -> Sequence[AgentEvent]:
        """What a message means. One that Twilio would drop is dropped, and the call goes on."""
        if isinstance(message, bytes):
            advice = "Send JSON text, or check --protocol"
            return [Trouble(f"Twilio would drop a binary message (its error 31950). {advice}", True)]
        try:
            event = json.loads(message)
        except (ValueError, RecursionError):
            event = None
        if not isinstance(event, dict):
            return [_dropped("text that is not a JSON object", False)]
        name = event.get("event")
        if not isinstance(name, str) or name not in _BODY_FIELD:
            return [
                _dropped(f"a message whose event is {_quoted(name)}, and not media, mark or clear", False)
            ]
        if fault := self._fault(name, event):
            return [_dropped(f"a {name} message {fault}", name != "mark")]
        if name == "clear":
            # The little that the resampler holds would otherwise click at the start of the next reply.
            self._incoming = Resampler(PHONE_RATE, RATE)
            return [Clear()]
        return [Bookmark(event["mark"]["name"]) if name == "mark" else self._media(event["media"]["payload"])]

    def _fault(self, name: str, event: Mapping[str, Any]) -> str | None:
        if "streamSid" not in event:
            return "with no streamSid"
        if event["streamSid"] != self._stream:
            return "whose streamSid is not the one in the start message"
        extra = event.keys() - {"event", "streamSid"}
        if field := _BODY_FIELD[name]:
            body = event.get(name)
            if not isinstance(body, dict) or not isinstance(body.get(field), str):
                return f"with no text in {name}.{field}"
            extra = (extra - {name}) | {f"{name}.{other}" for other in body.keys() - {field}}
        return f"with the extra field {_quoted(min(extra))}" if extra else None

    def _media(self, payload: str) -> AgentEvent:
        try:
            audio = base64.b64decode(payload, validate=True)
        except ValueError:
            return _dropped("a media message whose payload is not base64", True)
        if audio.startswith(_FILE_HEADERS):
            raise FramingError(
                "audio with a file header, which Twilio refuses (its error 31924). Send bare 8 kHz mu-law"
            )
        return ReceivedAudio(self._incoming.feed(from_ulaw(audio)))

    def _event(self, name: str, details: Mapping[str, Any]) -> str:
        number = str(next(self._sequence))
        return json.dumps({"event": name, "sequenceNumber": number, "streamSid": self._stream, name: details})


def _dropped(what: str, changes_audio: bool) -> Trouble:
    return Trouble(f"Twilio would drop {what} (its error 31951)", changes_audio)


def _quoted(value: object) -> str:
    return ascii(brief(value)[:_MAX_QUOTED]) if isinstance(value, str) else "not named"
