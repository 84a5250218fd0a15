"""turnscope jaeger"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def jaeger(
    folder: Annotated[
        Path | None,
        Argument(
            metavar="[RUN]", show_default=False, help="A run folder. Default: all of runs/, as it grows."
        ),
    ] = None,
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="The port of Jaeger's pages; 0 takes any free one.")
    ] = 16686,
    no_open: Annotated[bool, Option("--no-open", help="Print the links, and open no browser.")] = False,
) -> None:
    """Start Jaeger on this machine, and open a run's slowest turn in it.

    It uses the Jaeger on the PATH, or else downloads the official release once. Ctrl-C stops it.
    """
    from turnscope.cli.showing_traces import show_in_jaeger

    show_in_jaeger(folder, port, browse=not no_open)
