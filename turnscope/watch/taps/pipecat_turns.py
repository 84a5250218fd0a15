"""What ended a Pipecat turn, and which of the bot's settings set the wait."""

from typing import Any

from .events import Explanation


class TurnExplainer:
    """Keeps what the frames of a turn said about its end."""

    def __init__(self) -> None:
        self._verdicts: list[Any] = []
        self._finalized = False
        self._vad_stop_s = self._stt_wait_s = 0.0

    def note(self, frame: Any, names: frozenset[str]) -> None:
        if "VADUserStartedSpeakingFrame" in names:
            self._verdicts, self._finalized = [], False
        elif "VADUserStoppedSpeakingFrame" in names:
            self._vad_stop_s = frame.stop_secs
        elif "TranscriptionFrame" in names:
            self._finalized = frame.finalized
        elif "STTMetadataFrame" in names:
            self._stt_wait_s = frame.ttfs_p99_latency
        elif "MetricsFrame" in names:
            self._verdicts += [metric for metric in frame.data if hasattr(metric, "is_complete")]

    def explain(self, aggregator: Any, strategy: Any, names: frozenset[str]) -> Explanation:
        """`names` are those of the strategy's classes."""
        # Unless a transcript says that it is the last, Pipecat waits this long for more.
        more_words_s = 0.0 if self._finalized else self._stt_wait_s
        more_words = ("the wait for more words from STT", "ttfs_p99_latency", more_words_s)
        if strategy is None:
            timeout_s = getattr(getattr(aggregator, "_params", None), "user_turn_stop_timeout", None)
            return "a time-out, as no stop strategy ended it", "user_turn_stop_timeout", timeout_s
        if "TurnAnalyzerUserTurnStopStrategy" in names:
            if doubt := next((one for one in self._verdicts if not one.is_complete), None):
                parameters = getattr(getattr(strategy, "_turn_analyzer", None), "params", None)
                return (
                    f"a time-out, after Smart Turn judged it unfinished at {doubt.probability:.2f}",
                    "SmartTurnParams.stop_secs",
                    getattr(parameters, "stop_secs", None),
                )
            if more_words_s > self._vad_stop_s:
                return more_words
            score = f" at {self._verdicts[-1].probability:.2f}" if self._verdicts else ""
            return f"Smart Turn, which judged it finished{score}", "VADParams.stop_secs", self._vad_stop_s
        if "SpeechTimeoutUserTurnStopStrategy" in names:
            timeout_s = getattr(strategy, "_user_speech_timeout", None)
            if more_words_s > self._vad_stop_s + (timeout_s or 0):
                return more_words
            return "a silence time-out", "user_speech_timeout", timeout_s
        if "ExternalUserTurnStopStrategy" in names:
            return "the speech service's own turn detection", None, None
        return type(strategy).__name__, None, None
