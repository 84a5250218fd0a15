"""turnscope label"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from turnscope.cli import options


def label(
    file: Annotated[Path, Argument(metavar="FILE", help="An audio file.")],
    as_json: options.AsJson = False,
    channel: Annotated[
        str | None,
        Option(
            "--channel", metavar="CHANNEL", help="left, right or a number. Default: left in a call, else all."
        ),
    ] = None,
) -> None:
    """Print a recording's speech as Audacity labels.

    Save them beside the file under the same name with .txt, and correct them: replay and analyze then use
    them in place of automatic edges. This command itself always looks at the audio.
    """
    from turnscope.analyze.job import automatic_labels
    from turnscope.audio_fixtures.labels import format_labels
    from turnscope.audio_fixtures.two_sides import holds_two_sides
    from turnscope.cli import console

    if channel is None and holds_two_sides(file):
        console.warn(
            f"{file} holds two sides, and labels are the caller's, so only the left one is labelled. "
            "If the caller is on another, give --channel."
        )
    labels = automatic_labels(file, channel)
    if as_json:
        console.print_json([{"start": one.start_s, "end": one.end_s} for one in labels])
    else:
        # Not through Rich, which turns tabs into spaces.
        print(format_labels(labels), end="")
    if not labels:
        console.warn(f"No speech was found in {file}.")
