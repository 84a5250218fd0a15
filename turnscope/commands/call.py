"""turnscope call"""

from typing import Annotated

from typer import Argument

from turnscope.commands import options


def call(
    url: Annotated[
        str, Argument(metavar="URL", help="The agent's WebSocket, such as ws://localhost:7860/ws.")
    ],
    inputs: options.Inputs = None,
    *,
    dial: options.DialFlags,
    repeat: options.Repeat = 1,
    stack: options.SettingsFlags,
    seed: options.Seed = 0,
    output: options.OutputFlags,
) -> None:
    """Be the caller of a deployed agent, and time it from outside."""
    from turnscope.pipeline.process import prepare_process

    prepare_process()

    from turnscope.commands import console
    from turnscope.commands.calls import conduct
    from turnscope.commands.outputs import Outputs
    from turnscope.runs.agents import gather_inputs, open_agent, scripted

    settings, destination = stack.load(), dial.destination(url)
    entries = gather_inputs(inputs or ())
    outputs = Outputs(output, settings.budget)
    with scripted(entries, settings, console.warn) as script:
        conduct(open_agent(script, settings, seed, repeat, destination), outputs)
