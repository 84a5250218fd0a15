"""The line that shows a live call."""

from types import SimpleNamespace

import numpy as np
from rich.console import Console

from turnscope.instrumentation.marks.kinds import PartialTranscript, SpeechStart
from turnscope.views.status import Status


def test_the_status_line_shows_level_floor_and_words():
    status, console = Status(SimpleNamespace(mark=lambda _: None, audio=lambda _: None)), Console(width=80)
    status.audio(np.full((320, 2), 3277, np.int16))
    status.mark(SpeechStart(at_ms=0))
    status.mark(PartialTranscript(at_ms=1, text="[b]what time\x1b"))
    with console.capture() as shown:
        console.print(status)
    assert shown.get().split() == ["mic", "[||||||||", "]", "-20", "dB", "you", "[b]what", "time\ufffd"]
