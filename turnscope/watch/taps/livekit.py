"""The tap for LiveKit Agents 1.x. It wraps methods, as LiveKit has no observers, and changes no result."""

import logging
from importlib import import_module
from typing import Any

from .link import report_alone
from .livekit_session import TAP, SessionTap
from .wrapping import Callback, noting, wrap

_ACTIVITY_NOTES: dict[str, Callback] = {
    "push_audio": SessionTap.on_audio,
    "on_start_of_speech": SessionTap.on_speech,
    "on_end_of_speech": SessionTap.on_silence,
    "on_interim_transcript": SessionTap.on_partial,
    "on_final_transcript": SessionTap.on_transcript,
    "on_eot_prediction": SessionTap.on_prediction,
    "on_end_of_turn": SessionTap.on_turn,
    "_on_input_speech_started": SessionTap.on_speech,
    "_on_input_speech_stopped": SessionTap.on_server_turn,
    "_on_input_audio_transcription_completed": SessionTap.on_server_transcript,
    "_on_generation_created": SessionTap.on_server_reply,
    "_realtime_reply_task": SessionTap.on_model_asked,
    "_on_metrics_collected": SessionTap.on_metrics,
}


def patch_livekit() -> None:
    """Raises AttributeError for a version that lacks a seam. It starts no thread, as jobs may be forked."""
    agents, activity = import_module("livekit.agents"), import_module("livekit.agents.voice.agent_activity")
    output = import_module("livekit.agents.voice.io").AgentOutput
    if "tool_execution_updated" not in import_module("livekit.agents.voice.events").EventTypes.__args__:
        raise AttributeError("this version is too old to report its tool calls")

    for name, note in _ACTIVITY_NOTES.items():
        wrap(activity.AgentActivity, name, note, lambda own, *_, **__: _tap_of(own.session))

    def tap_at_work(*_: object, **__: object) -> SessionTap | None:
        current = activity._AgentActivityContextVar.get(None)
        return _tap_of(current.session) if current else None

    wrap(activity, "perform_llm_inference", SessionTap.on_llm, tap_at_work)
    wrap(activity, "perform_tts_inference", SessionTap.on_tts, tap_at_work)
    wrap(agents.llm.LLMStream, "__init__", SessionTap.on_llm_stream, tap_at_work)
    wrap(agents.AgentSession, "_update_activity", SessionTap.on_hand_over, lambda own, *_, **__: _tap_of(own))
    wrap(output, "replace_audio_tail", SessionTap.on_output, lambda own, *_, **__: _tap_of(own))
    output.audio = output.audio.setter(
        noting(output.audio.fset, SessionTap.on_output, lambda own, _: _tap_of(own))
    )
    # `start` is a coroutine, so the tap is in place before its body runs.
    wrap(
        agents.AgentSession,
        "start",
        lambda tap, at_ms, _, own, *__: tap.on_output(at_ms, None, own.output),
        _new_tap,
    )
    logging.getLogger("livekit.agents").addFilter(_report_crashed_job)


def _report_crashed_job(record: logging.LogRecord) -> bool:
    """LiveKit only logs the exception that ends a job, and its process lives on."""
    if record.exc_info and record.msg == "unhandled exception while running the job task":
        error = record.exc_info[1]
        report_alone(f"{type(error).__name__}: {error}", crash=True)
    return True


def _tap_of(owner: Any) -> SessionTap | None:
    tap: SessionTap | None = getattr(owner, TAP, None)
    return tap


def _new_tap(session: Any, *_: object, **__: object) -> SessionTap:
    tap = _tap_of(session)
    if tap is None or tap.link.ended.is_set():
        tap = SessionTap(session)
        for owner in (session, session.output):
            setattr(owner, TAP, tap)
    return tap
