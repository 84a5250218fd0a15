"""Lists of marks with known times, for exact arithmetic."""

from turnscope.core.failure import Failure
from turnscope.instrumentation.marks.kinds import (
    Audible,
    CallEnd,
    CallerSpeech,
    Done,
    LlmEnd,
    LlmStart,
    LlmText,
    LlmToken,
    Release,
    Silence,
    SoundEnd,
    SoundStart,
    SttEnd,
    TtsAudio,
    TtsEnd,
    TtsStart,
)
from turnscope.instrumentation.records.ledger import rebuild
from turnscope.instrumentation.telemetry.spans import TraceContext, build_trace, to_otlp

DELAYS = {"vad": 210, "stt": 150, "turn": 0, "llm": 230, "chunk": 60, "tts": 80, "playout": 20, "silence": 0}


def request_id(number):
    return f"{number:032x}"


def caller(onset_ms, end_ms, **data):
    details = {"onset_ms": onset_ms, "end_ms": end_ms, "edges": "labels", **data}
    details["backchannel"] = data.get("expect") == "continue"
    return CallerSpeech(at_ms=onset_ms - 100, request_id=request_id(int(onset_ms) + 1000), **details)


def reply(number, speech_end_ms, sounds_for_ms=1000, text="hello", **delays):
    """An attempt that waits in each stage for just the time given."""
    delays = DELAYS | delays
    marks, now = [], speech_end_ms

    def after(stage, kind, **data):
        nonlocal now
        now += delays.get(stage, 0)
        marks.append(kind(at_ms=now, attempt=number, request_id=request_id(number), **data))

    after("vad", Silence, utterance=number)
    after("stt", SttEnd, status="ok", text=text)
    after("turn", Release, reason="silence")
    after("", LlmStart)
    after("llm", LlmToken)
    after("", LlmText)
    after("chunk", LlmEnd, status="ok", text="Hi there.", chunks=2, last_token_ms=now + delays["chunk"])
    after("", TtsStart, chunk=0, text="Hi there.")
    after("tts", TtsAudio, chunk=0)
    after("", TtsEnd, status="ok")
    after("playout", SoundStart)
    after("silence", Audible, silence_ms=delays["silence"])
    now += sounds_for_ms
    after("", SoundEnd, status="ok", last_audible_ms=now, underrun_ms=0, text="Hi there.")
    after("", Done, status="played")
    return marks


def changed(marks, kind, at_ms=None, **data):
    return [
        mark.replace(at_ms=at_ms or mark.at_ms, **data) if isinstance(mark, kind) else mark for mark in marks
    ]


def until(marks, kind):
    return marks[: [type(mark) for mark in marks].index(kind) + 1]


def records(*marks):
    in_order = sorted(marks, key=lambda mark: mark.at_ms)
    return rebuild([*in_order, CallEnd(at_ms=1e9)])


def marks_of(*turns):
    """A turn for each table of delays. None is one whose LLM fails."""
    marks = []
    for number, delays in enumerate(turns, 1):
        start = number * 5000
        own = reply(number, start + 1000, **delays or {})
        if delays is None:
            own = changed(
                until(own, LlmEnd),
                LlmEnd,
                status="failed",
                failure=Failure("llm", "refused", "llm failed: no"),
            )
        marks += [caller(start, start + 1000, source=f"{number}.wav", text="hello there"), *own]
    return marks


def spans_of(record, **context):
    trace = build_trace(record, TraceContext("call", 10**18, {"llm": ("openai", "m")}, **context))
    return to_otlp(trace)["resourceSpans"][0]["scopeSpans"][0]["spans"]
