"""What the LiveKit tap makes of one session's calls and events."""

import asyncio
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

from . import events
from .bot_settings import livekit_settings
from .link import Link, connect_to_watch, now_ms, without_secrets
from .livekit_output import OutputTap
from .livekit_turns import TurnExplainer
from .loop_watch import watch_loop
from .wrapping import after

TAP = "_turnscope_tap"
_FAILED_SERVICES: dict[str, events.Service] = {
    "stt_error": "stt",
    "llm_error": "llm",
    "realtime_model_error": "llm",
    "tts_error": "tts",
}
# LiveKit's own work around a hook can take this long.
_HELD_MS = 30
_WARMING_UP = (
    "The caller spoke during LiveKit's echo warm-up (aec_warmup_duration), when it hears no words and "
    "takes no interruption."
)


class SessionTap:
    """Watches one `AgentSession`, which is one call."""

    def __init__(self, session: Any) -> None:
        self.link = Link(connect_to_watch, "LiveKit", "livekit-agents")
        self._send = self.link.send
        self._activity: Any = None
        self._turns = TurnExplainer()
        self._speech_to_speech = self._turn_is_over = False
        # How to report the LLM request that each task has yet to make.
        self._unasked: dict[object, Callable[[float], None]] = {}
        self._tools: dict[str, asyncio.Task[Any]] = {}
        self._session = session
        self.output = OutputTap(self.link, self._on_played)
        watch_loop(self.link, now_ms)
        for name, note in (
            ("tool_execution_updated", self._on_tool),
            ("conversation_item_added", self._on_item),
            ("error", self._on_error),
            ("close", lambda _: self.link.ended.set()),
        ):
            session.on(name, self.link.guard()(note))

    def on_audio(self, at_ms: float, _: object, activity: Any, frame: Any) -> None:
        self._meet(at_ms, activity)
        self._send(events.CallerAudio(at_ms, bytes(frame.data), frame.sample_rate, frame.num_channels))

    def _meet(self, at_ms: float, activity: Any) -> None:
        """A session has an activity for each agent that it is handed to."""
        if activity is self._activity:
            return
        self._activity = activity
        self._send(events.SettingsSeen(at_ms, livekit_settings(activity)))
        self._speech_to_speech = isinstance(activity.llm, import_module("livekit.agents.llm").RealtimeModel)
        for name in ("stt", "llm", "tts"):
            if service := getattr(activity, name):
                kind = "model" if name == "llm" and self._speech_to_speech else name
                model = str(getattr(service, "model", "")) or None
                self._send(
                    events.ServiceSeen(at_ms, kind, _provider(service), model, events.host_of(service))
                )
        agent, hook = activity.agent, "on_user_turn_completed"
        if (own := _own_method(agent, hook)) and getattr(agent, TAP, None) is not self:
            setattr(agent, TAP, self)
            setattr(agent, hook, self._timed(getattr(agent, hook), own))

    def _timed(self, hook: Any, name: str) -> Any:
        async def timed(*arguments: Any, **options: Any) -> Any:
            start_ms = now_ms()
            try:
                return await hook(*arguments, **options)
            except Exception as error:
                if type(error).__name__ != "StopResponse":
                    cause = without_secrets(f"{name}: {type(error).__name__}: {error}")
                    self._send(events.ServiceFailed(now_ms(), cause, "agent", "exception"))
                raise
            finally:
                self._held(name, start_ms, now_ms())

        return timed

    def _held(self, hook: str | None, start_ms: float, end_ms: float) -> None:
        if hook and end_ms - start_ms > _HELD_MS:
            self._send(events.AppWorked(end_ms, "hook", hook, end_ms - start_ms))

    def on_hand_over(self, at_ms: float, _: object, _session: Any, agent: Any) -> None:
        self._send(events.HandOverStarted(at_ms, _own_method(agent, "on_enter") or type(agent).__name__))

    def on_speech(self, at_ms: float, *_: object) -> None:
        self._turns.prediction, self._turn_is_over, session = None, False, self._session
        self._send(events.VadStarted(at_ms))
        if getattr(session, "_aec_warmup_timer", None) and session.agent_state == "speaking":
            self._send(events.Doubted(at_ms, _WARMING_UP))

    def on_silence(self, at_ms: float, *_: object) -> None:
        self._turns.silence_ms = at_ms
        self._send(events.VadStopped(at_ms))

    def on_partial(self, at_ms: float, _: object, _activity: Any, speech: Any) -> None:
        self._send(events.Transcribed(at_ms, speech.alternatives[0].text, final=False))

    def on_transcript(self, at_ms: float, _: object, _activity: Any, speech: Any) -> None:
        self._turns.transcript_ms = at_ms
        self._send(events.Transcribed(at_ms, speech.alternatives[0].text, final=True))

    def on_prediction(self, at_ms: float, _: object, _activity: Any, prediction: Any) -> None:
        self._turns.prediction = prediction

    def on_turn(self, at_ms: float, committed: bool, activity: Any, turn: Any) -> None:
        if committed:
            self._turn_is_over = True
            self._send(events.TurnEnded(at_ms))
            self._send(events.TurnExplained(at_ms, *self._turns.explain(at_ms, activity, turn)))

    def on_server_turn(self, at_ms: float, *_: object) -> None:
        # Gemini's plugin says that the caller has stopped only when its own reply is done.
        if not self._turn_is_over:
            self._turn_is_over = True
            self._send(events.TurnEnded(at_ms))
            self._send(events.TurnExplained(at_ms, "the model's own turn detection"))

    def on_server_transcript(self, at_ms: float, _: object, activity: Any, heard: Any) -> None:
        if activity.stt is None:
            self._send(events.Transcribed(at_ms, heard.transcript, heard.is_final))

    def on_server_reply(self, at_ms: float, _: object, activity: Any, generation: Any) -> None:
        if not generation.user_initiated:
            self.on_server_turn(at_ms)
            self.on_model_asked(at_ms, None, activity)

    def on_model_asked(self, at_ms: float, _: object, activity: Any) -> None:
        self._meet(at_ms, activity)
        self._send(events.WorkStarted(at_ms, "llm"))

    def on_metrics(self, at_ms: float, _: object, _activity: Any, metrics: Any) -> None:
        if metrics.type == "llm_metrics" and metrics.prompt_tokens:
            self._send(
                events.Billed(
                    at_ms,
                    input_tokens=metrics.prompt_tokens,
                    output_tokens=metrics.completion_tokens,
                    cached_tokens=metrics.prompt_cached_tokens,
                )
            )
        elif metrics.type == "realtime_model_metrics" and metrics.request_id:
            read, written = metrics.input_token_details, metrics.output_token_details
            cached = read.cached_tokens_details and read.cached_tokens_details.text_tokens
            text = (read.text_tokens, written.text_tokens, cached)
            self._send(events.Billed(at_ms, 0, *text, read.audio_tokens, written.audio_tokens))
            self._send(events.WorkEnded(at_ms, "llm"))
        elif metrics.type == "stt_metrics":
            self._send(events.Billed(at_ms, streamed_s=metrics.audio_duration))

    def on_llm(self, begun_ms: float, started: Any) -> None:
        """The agent's `llm_node` has begun. It may do work of its own before it asks."""
        task, reply = started
        voice = import_module("livekit.agents.voice.agent_activity")
        activity, speech = voice._AgentActivityContextVar.get(), voice._SpeechHandleContextVar.get(None)
        self._meet(begun_ms, activity)

        def ask(at_ms: float) -> None:
            if self._unasked.pop(task, None):
                self._held(_own_method(activity.agent, "llm_node"), begun_ms, at_ms)
                self._send(events.WorkStarted(at_ms, "llm", reply.id))

        def on_token(at_ms: float, token: object) -> None:
            # A node that uses a client of its own makes no stream of LiveKit's.
            ask(begun_ms)
            self._send(events.WorkOutput(at_ms, "llm", token if isinstance(token, str) else "", reply.id))

        def on_done(_: object) -> None:
            self._unasked.pop(task, None)
            error = None if task.cancelled() else task.exception()
            if error and not isinstance(error, import_module("livekit.agents").APIError):
                cause = without_secrets(f"llm_node: {type(error).__name__}: {error}")
                self._send(events.ServiceFailed(now_ms(), cause, "agent", "exception"))
            self._send(events.WorkEnded(now_ms(), "llm", reply.id, task.cancelled()))

        self._unasked[task] = ask
        after(self, reply.text_ch, "send_nowait", on_token)
        after(self, reply.function_ch, "send_nowait", on_token)
        task.add_done_callback(on_done)
        if speech and not speech.scheduled:
            after(
                self,
                speech,
                "_cancel",
                lambda at_ms: speech.scheduled or self._send(events.SpeculationDropped(at_ms)),
            )

    def on_llm_stream(self, at_ms: float, *_: object) -> None:
        if ask := self._unasked.get(asyncio.current_task()):
            ask(at_ms)

    def on_tts(self, asked_ms: float, started: Any) -> None:
        task, speech = started
        key, frames = f"{asked_ms}", 0

        def on_frame(at_ms: float, frame: Any) -> None:
            nonlocal frames
            if (frames := frames + 1) == 1:
                # Only the first frame tells when the first sentence went to the service.
                sent = getattr(speech, "synthesis_started_at", None)
                waited_s = time.perf_counter() - sent if sent else speech.ttfb or 0
                self._send(events.WorkStarted(at_ms - waited_s * 1000, "tts", key))
            self._send(events.Synthesized(at_ms, frame.duration * 1000))

        after(self, speech.audio_ch, "send_nowait", on_frame)
        task.add_done_callback(lambda _: self._send(events.WorkEnded(now_ms(), "tts", key, task.cancelled())))

    def on_output(self, _at_ms: float, _: object, output: Any, *_sink: object) -> None:
        self.output.listen(output.audio)

    def _on_played(self, at_ms: float, frame: Any) -> None:
        if self._speech_to_speech:
            self._send(events.Synthesized(at_ms, frame.duration * 1000))

    def _on_tool(self, event: Any) -> None:
        update = event.update
        if update.type == "tool_call_started":
            call, running = (
                update.function_call,
                import_module("livekit.agents.voice.tool_executor")._RunningTasks,
            )
            self._tools[call.call_id] = running[self._session][call.call_id].exe_task
            self._send(events.WorkStarted(now_ms(), "tool", call.call_id, call.name))
        elif update.type == "tool_call_ended":
            task, cancelled = self._tools.pop(update.call_id, None), update.status == "cancelled"
            error = (task.exception() or task.result()) if task and update.status == "error" else None
            # A ToolError is how a tool tells the LLM that it cannot do what was asked.
            meant = error is None or isinstance(error, import_module("livekit.agents").ToolError)
            cause = None if meant else without_secrets(f"{type(error).__name__}: {error}")
            follows = update.message is not None
            self._send(events.WorkEnded(now_ms(), "tool", update.call_id, cancelled, follows, cause))

    def _on_item(self, event: Any) -> None:
        if self._speech_to_speech and getattr(event.item, "role", None) == "assistant":
            self._send(events.WorkOutput(now_ms(), "tts", event.item.text_content or ""))
        if (seconds := getattr(event.item, "metrics", {}).get("e2e_latency")) is not None:
            self._send(events.LatencyReported(now_ms(), seconds * 1000))

    def _on_error(self, event: Any) -> None:
        if not getattr(event.error, "recoverable", False):
            service = _FAILED_SERVICES.get(getattr(event.error, "type", ""), "agent")
            error = getattr(event.error, "error", event.error)
            self._send(
                events.ServiceFailed(now_ms(), without_secrets(error), service, events.error_kind(error))
            )


def _provider(service: Any) -> str:
    """A plugin's classes are all called STT, LLM and TTS, and their `provider` may be a host."""
    package, _, module = type(service).__module__.partition("livekit.plugins.")
    if module and not package:
        return module.partition(".")[0]
    provider = str(getattr(service, "provider", "unknown"))
    return type(service).__name__ if provider == "unknown" else provider


def _own_method(agent: Any, name: str) -> str | None:
    """Its full name, if the bot has written it."""
    method = getattr(type(agent), name)
    return None if method.__module__.startswith("livekit.agents") else str(method.__qualname__)
