"""turnscope label"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from turnscope.cli import options


def label(
    file: Annotated[Path, Argument(metavar="FILE", help="An audio file.")], as_json: options.AsJson = False
) -> None:
    """Print a recording's speech as Audacity labels.

    Save them beside the file under the same name with .txt, and correct them: replay and analyze then use
    them in place of automatic edges. This command itself always looks at the audio.
    """
    from turnscope.audio_fixtures.audio import read_mono_blocks
    from turnscope.audio_fixtures.labels import Label, format_labels
    from turnscope.cli import console
    from turnscope.core.audio_format import RATE
    from turnscope.instrumentation.detection.speech_edges import find_speech

    segments = find_speech(lambda: read_mono_blocks(file, RATE))
    labels = [Label(segment.start_ms / 1000, segment.end_ms / 1000) for segment in segments]
    if as_json:
        console.print_json([{"start": one.start_s, "end": one.end_s} for one in labels])
    else:
        # Not through Rich, which turns tabs into spaces.
        print(format_labels(labels), end="")
    if not labels:
        console.warn(f"No speech was found in {file}.")
