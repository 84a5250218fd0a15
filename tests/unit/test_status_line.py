"""The line that shows a live call."""

from types import SimpleNamespace

import numpy as np
from rich.console import Console

from turnscope.instrumentation.marks.kinds import Audible, PartialTranscript, SpeechStart, TtsStart
from turnscope.views.status import Status


def test_the_status_line_shows_level_floor_and_words():
    status, console = Status(SimpleNamespace(mark=lambda _: None, audio=lambda _: None)), Console(width=80)
    status.audio(np.full((320, 2), 3277, np.int16))
    status.mark(SpeechStart(at_ms=0))
    status.mark(PartialTranscript(at_ms=1, text="[b]what time\x1b"))
    with console.capture() as shown:
        console.print(status)
    assert shown.get().split() == ["mic", "[||||||||", "]", "-20", "dB", "you", "[b]what", "time\ufffd"]


def test_the_agents_words_show_once_they_sound_and_a_dropped_guess_never():
    status = Status(SimpleNamespace(mark=lambda _: None))
    for attempt, text in ((1, "A guess."), (2, "It is"), (2, " noon.")):
        status.mark(TtsStart(at_ms=0, attempt=attempt, text=text))
        assert status.now.agent == ""
    status.mark(Audible(at_ms=1, attempt=2))
    with (console := Console(width=80)).capture() as shown:
        console.print(status)
    assert shown.get().split()[-4:] == ["agent", "It", "is", "noon."]
