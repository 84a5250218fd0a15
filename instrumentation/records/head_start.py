"""The part of an LLM's wait that no stage shows, as it was over before the VAD noticed the silence."""

from turnscope.instrumentation.records.turn_record import TurnRecord


def head_start_ms(record: TurnRecord) -> float:
    """A streaming STT can give its transcript, and so start the request, ahead of the VAD."""
    asked = next((one for one in record.operations if one.used and one.service == "llm"), None)
    noticed_ms = max((wait.end_ms for wait in record.waits if wait.stage == "vad"), default=0)
    if asked is None or not asked.speculative:
        return 0
    return max(min(noticed_ms - asked.start_ms, asked.timings.get("ttft_ms") or 0), 0)
