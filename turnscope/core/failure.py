"""What went wrong, as a type. It is set where the failure happens, and no logic reads its message."""

from dataclasses import dataclass
from typing import Literal

Party = Literal["stt", "llm", "tool", "tts", "model", "agent", "input", "machine", "turnscope"]
# `bad_output` is a reply that came but cannot be used, and `unknown` a fault that only another program saw.
FailureKind = Literal["timeout", "unreachable", "refused", "dropped", "bad_output", "exception", "unknown"]


@dataclass(frozen=True)
class Failure:
    party: Party
    kind: FailureKind
    # For people only.
    message: str


class ServiceError(Exception):
    """A fault of a service or an agent, whose message is fit for a record. Its catcher knows the party."""

    def __init__(self, message: str, kind: FailureKind = "bad_output") -> None:
        super().__init__(message)
        self.kind: FailureKind = kind
