"""turnscope compare, and turnscope versus"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from turnscope.cli import options


def compare(
    a: Annotated[Path, Argument(metavar="A", help="The run or probe from before.")],
    b: Annotated[Path, Argument(metavar="B", help="The one from after.")],
    *,
    flags: options.CompareFlags,
) -> None:
    """Say whether B is worse than A, and in which stage. It exits 1 if so."""
    from turnscope.cli.comparing import compare_folders

    raise typer.Exit(compare_folders(a, b, flags))


def versus(
    a: Annotated[
        str, Argument(metavar="A", help="A settings file, a bot's URL, or with --call a bot's command.")
    ],
    b: Annotated[str, Argument(metavar="B", help="Another of the same kind.")],
    run_flags: Annotated[
        list[str] | None,
        Argument(metavar="[-- FLAG...]", help="Flags for each run of replay, call or watch."),
    ] = None,
    *,
    play: Annotated[
        list[Path] | None, Option(metavar="INPUT", help="A recording or a scenario. Default: conversation.")
    ] = None,
    call: Annotated[
        str | None, Option(metavar="TARGET", help="Start each bot and call it here: a URL, or `livekit`.")
    ] = None,
    rounds: Annotated[int, Option(metavar="N", min=1, help="How many times each plays it all.")] = 6,
    seed: options.Seed = 0,
    out: options.Out = None,
    flags: options.CompareFlags,
) -> None:
    """Run two agents in alternation, so that the machine's drift falls on both, and compare them."""
    from turnscope.cli.alternation import Contenders, alternate
    from turnscope.cli.comparing import compare_folders

    folder = alternate(Contenders((a, b), call, play or [], run_flags or []), rounds, seed, out)
    raise typer.Exit(compare_folders(folder / "a", folder / "b", flags, folder))
