"""The words of a probed utterance: when they came, and how right they are."""

import time

from turnscope.core.failure import ServiceError
from turnscope.instrumentation.stats.word_errors import word_errors
from turnscope.net.failures import Peer
from turnscope.probes.prober import ProbeAttempt, Prober
from turnscope.probes.speech import Speaking, SpeechCase

# A server that has not ended the utterance this long after its end is told to.
FORCE_AFTER_S = 3.0
# No more words are expected after this long with none outstanding.
_SETTLE_S = 0.7
POLL_S = 0.05


def score(text: str, case: SpeechCase, attempt: ProbeAttempt, language: str) -> None:
    attempt.figures.update(text=text, reference=case.text)
    if case.text:
        errors, words = word_errors(case.text, text, language)
        attempt.figures.update(word_errors=errors, reference_words=words)


class Transcripts:
    """The words of one paced utterance, and when they came."""

    def __init__(self, case: SpeechCase, attempt: ProbeAttempt) -> None:
        self.speaking = Speaking(case)
        self.finals: dict[str, str] = {}
        self.outstanding = False
        self._attempt = attempt
        self._last = 0.0

    def partial(self, text: str) -> None:
        if text.strip():
            self._last = time.perf_counter()
            self._attempt.note_output()
            self._attempt.figures.setdefault(
                "first_partial_ms", round((self._last - self.speaking.onset) * 1000, 2)
            )

    def final(self, key: str, text: str) -> None:
        self.finals[key] = text.strip()
        if text.strip():
            self._last = time.perf_counter()
            self._attempt.note_output()
            self._attempt.figures["final_ms"] = self.speaking.ms_since_end(self._last)

    def segment(self, text: str, is_final: bool) -> None:
        """Takes words from a server whose finals follow one another."""
        self.outstanding = bool(text.strip()) and not is_final
        if is_final:
            self.final(str(len(self.finals)), text)
        else:
            self.partial(text)

    @property
    def settled(self) -> bool:
        quiet_s = time.perf_counter() - max(self._last, self.speaking.end)
        return any(self.finals.values()) and not self.outstanding and quiet_s > _SETTLE_S

    @property
    def overdue(self) -> bool:
        return time.perf_counter() > self.speaking.end + FORCE_AFTER_S

    def text(self, server: Peer) -> str:
        if not any(self.finals.values()):
            raise ServiceError(f"{server.name} gave no final transcript")
        return " ".join(filter(None, self.finals.values()))


class PacedProber(Prober[SpeechCase]):
    reuses_connections = False

    def seconds_to_send(self, case: SpeechCase) -> float:
        return case.seconds
