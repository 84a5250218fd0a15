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
    """Say whether B is worse than A, and in which stage. It exits 1 if so, and 3 if it cannot tell."""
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
        str | None,
        Option(metavar="TARGET", help="Start each bot and call it here: `auto`, a URL, or `livekit`."),
    ] = None,
    rounds: Annotated[int, Option(metavar="N", min=1, help="How many times each plays it all.")] = 6,
    seed: options.Seed = 0,
    out: options.Out = None,
    flags: options.CompareFlags,
) -> None:
    """Run two agents in alternation, so that the machine's drift falls on both, and compare them."""
    from turnscope.cli import console, running
    from turnscope.cli.comparing import compare_folders
    from turnscope.experiments.versus import Contenders, play_versus
    from turnscope.results.folders import make_folder
    from turnscope.results.manifest import Manifest
    from turnscope.results.opening import SIDES

    contenders = Contenders((a, b), call, play or [], run_flags or [])
    contenders.check()
    folder = make_folder(out)
    manifest = Manifest(command="versus", seed=seed, settings={"compare": {"margin": flags.margin}})

    async def play_all() -> int:
        stopper = running.Stopper()
        await play_versus(
            contenders, folder, manifest, rounds, stopper.event, running.round_teller(("A", "B"), rounds)
        )
        if stopper.signalled:
            console.progress(f"It was stopped. The runs so far are in {folder}.")
            return running.INTERRUPTED
        return compare_folders(folder / SIDES[0], folder / SIDES[1], flags, folder)

    running.run_to_exit(play_all)
