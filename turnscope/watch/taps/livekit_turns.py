"""What ended a LiveKit turn, and which of the agent's settings set the wait."""

from typing import Any

from .bot_settings import livekit_settings
from .events import Explanation

# LiveKit's timers are this exact.
_SLACK_S = 0.05


class TurnExplainer:
    """Keeps what the session said about the end of the open turn."""

    def __init__(self) -> None:
        self.prediction: Any = None
        self.transcript_ms = self.silence_ms = 0.0

    def explain(self, at_ms: float, activity: Any, turn: Any) -> Explanation:
        waited_s, prediction = turn.metrics.end_of_turn_delay or 0, self.prediction
        least_s, most_s = activity.endpointing_opts["min_delay"], activity.endpointing_opts["max_delay"]
        # Some turn detectors give no prediction, but only their doubt makes LiveKit wait this long.
        doubted = at_ms - self.transcript_ms > _SLACK_S * 1000
        doubted = prediction.probability < prediction.threshold if prediction else doubted
        if doubted and waited_s >= most_s - _SLACK_S:
            score = f" at {prediction.probability:.2f}" if prediction else ""
            return (
                f"a time-out, after the turn detector judged it unfinished{score}",
                "endpointing.max_delay",
                most_s,
            )
        if waited_s <= least_s + _SLACK_S:
            return "a silence time-out", "endpointing.min_delay", least_s
        if self.transcript_ms > self.silence_ms:
            return "the transcript, which came after the time-out", "endpointing.min_delay", least_s
        vad_s = livekit_settings(activity).get("min_silence_duration")
        reason = "the VAD, which waits longer than the time-out"
        return reason, "min_silence_duration", vad_s if isinstance(vad_s, float) else None
