"""One call to a deployed agent: the scripted caller at one end, and all timing from the caller's side."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Literal

import numpy as np
from pydantic import Field

from turnscope.caller.connections.framing import Bookmark, Clear, Framing, Payload, Protobuf, Twilio
from turnscope.caller.network_simulation import Channel, Noise
from turnscope.caller.pacing import FramePacer
from turnscope.caller.replay_transport import Gate
from turnscope.caller.script import Script
from turnscope.caller.scripted_caller import ScriptedCaller
from turnscope.caller.settings import CallSettings
from turnscope.core.audio_format import FRAME, RATE, SAMPLES_PER_MS, to_pcm
from turnscope.core.clock import CallClock
from turnscope.core.errors import InputError
from turnscope.core.playback_queue import PlaybackQueue
from turnscope.instrumentation.call_sink import CallSink
from turnscope.instrumentation.detection.reply_detector import ReplyDetector
from turnscope.instrumentation.marks.kinds import Audible, CallEnd, CallerSpeech, Done, Mark, TurnEnd
from turnscope.instrumentation.stats.health import HealthMonitor
from turnscope.pipeline.providers.http import AdvisedError, Exchange, Server, Socket, receive
from turnscope.pipeline.providers.interfaces import ServiceError
from turnscope.pipeline.providers.keys import UNKNOWN, find_key
from turnscope.pipeline.service_settings import Endpoint

_CONNECT_S, _SEND_S = 10, 5
_MAX_REPLY_MS = 180_000


class Destination(Endpoint):
    protocol: Literal["twilio", "pipecat"] = "twilio"
    sample_rate: int = Field(default=RATE, ge=8000, le=384_000)

    def framing(self) -> Framing:
        return Twilio(self.parameters) if self.protocol == "twilio" else Protobuf(self.sample_rate)


class OutboundCall:
    def __init__(
        self, destination: Destination, script: Script, settings: CallSettings, seed: int, sink: CallSink
    ) -> None:
        self._destination = destination
        self._script = script
        self._settings = settings
        self._seed = seed
        self._sink = sink
        self._clock = CallClock()
        self._playback = PlaybackQueue()
        # Each goes back to the agent when the playback reaches its position.
        self._bookmarks: deque[tuple[int, Bookmark]] = deque()
        self._detector = ReplyDetector(self._on_reply_mark, settings.caller.reply_end_ms)
        self._health = HealthMonitor(sink.mark)
        self._up, self._down = (Channel(settings.line, seed, direction) for direction in ("up", "down"))
        self._noise = Noise(settings.line, script.speech_rms, seed)
        self._caller: ScriptedCaller | None = None
        # When the turn that still has no reply ended.
        self._waiting_since_ms: float | None = None
        self._lost: str | None = None

    @property
    def _position_ms(self) -> float:
        return self._playback.position / SAMPLES_PER_MS

    async def run(self, repeat: int, stop: asyncio.Event, gate: Gate | None = None) -> None:
        """Plays the script to the agent.

        Each repeat is a new connection. Raises InputError if the first cannot be made.
        """
        key = find_key(self._destination, UNKNOWN)
        server = Server(str(self._destination.base_url), key and f"Bearer {key}")
        try:
            if gate:
                await gate()
            for _ in range(repeat):
                if not (stop.is_set() or self._lost):
                    await self._connect(server, stop)
        finally:
            await server.close()
            self._end(stop.is_set())

    async def _connect(self, server: Server, stop: asyncio.Event) -> None:
        try:
            async with (
                asyncio.timeout(_CONNECT_S) as connecting,
                server.socket("", {}, {}, Exchange()) as socket,
            ):
                connecting.reschedule(None)
                await self._converse(socket, server.name, stop)
        except (ServiceError, TimeoutError) as error:
            cause = error.cause if isinstance(error, AdvisedError) else str(error)
            self._lost = cause.rstrip(".") or f"{server.name} did not answer in {_CONNECT_S} s"
            if self._caller is None:
                advice = "Check that it is running, its URL, and any key that it needs."
                raise InputError(f"Cannot call the agent: {self._lost}. {advice}") from None

    async def _converse(self, socket: Socket, name: str, stop: asyncio.Event) -> None:
        framing, caller = self._destination.framing(), self._pick_up()
        await self._send(socket, framing.opening())
        listening = asyncio.create_task(self._listen(socket, name, framing))
        # After a hang-up, what the agent had sent still plays out.
        in_flight = self._down.delay_ms * SAMPLES_PER_MS
        pacer = FramePacer(self._clock, self._position_ms)
        try:
            while not (caller.finished or stop.is_set()) and (
                not self._lost or self._playback.queued or in_flight > 0
            ):
                due_ms = await pacer.next_frame()
                sent_ms = self._clock.now_ms()
                await self._send(socket, self._step(caller, framing))
                self._health.frame(due_ms, sent_ms, self._clock.now_ms())
                if self._lost and not self._playback.queued:
                    in_flight -= FRAME
                if max(self._detector.talking_ms, self._playback.queued / SAMPLES_PER_MS) > _MAX_REPLY_MS:
                    raise ServiceError(f"{name} did not fall silent in {_MAX_REPLY_MS // 1000} s")
            await self._send(socket, framing.closing())
        finally:
            listening.cancel()
            await asyncio.wait([listening])
        self._detector.finish()
        if caller.has_said_all and self._waiting_since_ms is None:
            # An agent may hang up after its last reply.
            self._lost = None

    def _pick_up(self) -> ScriptedCaller:
        if self._caller is None:
            self._clock.start()
            self._sink.start(self._clock.epoch_ns)
        else:
            self._sink.mark(TurnEnd(at_ms=self._position_ms))
            self._playback.clear(0)
            self._bookmarks.clear()
        while self._position_ms + FRAME / SAMPLES_PER_MS < self._clock.now_ms():
            silence = self._playback.play(FRAME)
            self._detector.on_audio(silence, lost=True)
            self._sink.audio(np.stack([silence, silence], axis=1))
        settings = self._settings.caller
        self._caller = ScriptedCaller(
            self._script,
            self._script.repeated(1),
            settings,
            self._seed,
            self._on_caller_mark,
            self._position_ms + settings.greeting_ms,
            self._playback.position,
        )
        return self._caller

    def _step(self, caller: ScriptedCaller, framing: Framing) -> list[Payload]:
        said = np.zeros(FRAME, np.int16) if self._lost else to_pcm(self._noise.under(caller.speak(FRAME)))
        played, reached = self._playback.play(FRAME), []
        while self._bookmarks and self._bookmarks[0][0] <= self._playback.position:
            reached.append(self._bookmarks.popleft()[1])
        heard = self._down.process(played)
        self._detector.on_audio(heard, self._down.lost, said)
        self._sink.audio(np.stack([said, heard], axis=1))
        return [
            framing.audio(self._up.process(said)),
            *(one for mark in reached for one in framing.played(mark)),
        ]

    async def _send(self, socket: Socket, payloads: list[Payload]) -> None:
        try:
            # The listener says why a socket closed.
            with suppress(ConnectionError):
                for payload in () if self._lost else payloads:
                    async with asyncio.timeout(_SEND_S):
                        await (
                            socket.send_str(payload)
                            if isinstance(payload, str)
                            else socket.send_bytes(payload)
                        )
        except TimeoutError:
            self._lost = "the agent stopped reading its socket"

    async def _listen(self, socket: Socket, name: str, framing: Framing) -> None:
        try:
            while True:
                message = await receive(socket, name)
                now_ms = self._clock.now_ms()
                item, now = framing.read(message), round(now_ms * SAMPLES_PER_MS)
                if isinstance(item, Clear):
                    self._detector.cleared(now_ms + self._down.delay_ms, self._playback.clear(now))
                    # Twilio returns the bookmarks of cleared audio at once.
                    self._bookmarks = deque((0, bookmark) for _, bookmark in self._bookmarks)
                elif isinstance(item, Bookmark):
                    self._bookmarks.append((self._playback.end, item))
                elif item is not None:
                    self._playback.add(now, item)
        except ServiceError as error:
            self._lost = str(error)
        except (ValueError, KeyError, TypeError, AttributeError):
            self._lost = (
                f"{name} sent a message that is not in {self._destination.protocol}'s framing. "
                "Check --protocol"
            )

    def _on_caller_mark(self, sound: CallerSpeech) -> None:
        if not sound.backchannel:
            self._waiting_since_ms = sound.end_ms
        self._detector.caller_spoke(sound)
        self._sink.mark(sound.replace(recorded=True))

    def _on_reply_mark(self, mark: Mark) -> None:
        if isinstance(mark, Audible) and mark.at_ms >= (self._waiting_since_ms or 0):
            self._waiting_since_ms = None
        self._sink.mark(mark)
        if self._caller:
            self._caller.on_mark(mark)

    def _end(self, stopped: bool) -> None:
        self._detector.finish()
        end_ms = self._position_ms
        if self._lost and self._waiting_since_ms is not None:
            end_ms = max(end_ms, self._waiting_since_ms)
            self._sink.mark(
                Done(at_ms=end_ms, attempt=next(self._detector.numbers), status="failed", error=self._lost)
            )
        self._health.flush()
        self._sink.mark(CallEnd(at_ms=end_ms, early=stopped or bool(self._lost), error=self._lost))
