"""turnscope call"""

from typing import Annotated

from typer import Argument

from turnscope.cli import options
from turnscope.cli.dial_options import DialFlags


def call(
    url: Annotated[
        str, Argument(metavar="URL", help="The agent's WebSocket, or for webrtc its runner's HTTP address.")
    ],
    inputs: options.Inputs = None,
    *,
    dial: DialFlags,
    repeat: options.Repeat = 1,
    stack: options.SettingsFlags,
    seed: options.Seed = 0,
    output: options.OutputFlags,
) -> None:
    """Be the caller of a deployed agent, and time it from outside."""
    from turnscope.core.process import prepare_process

    prepare_process()

    from turnscope.calls.agents import gather_inputs, open_agent, scripted
    from turnscope.cli import console
    from turnscope.cli.outputs import Outputs
    from turnscope.cli.running import run_call_command

    settings, destination = stack.load(), dial.destination(url)
    entries = gather_inputs(inputs or ())
    outputs = Outputs(output, "call", settings.budget)
    with scripted(entries, settings, console.warn) as script:
        run_call_command(open_agent(script, settings, seed, repeat, destination, warn=console.warn), outputs)
