"""turnscope live"""

from typing import Annotated

from typer import Option

from turnscope.cli import options


def live(
    input_device: options.InputDevice = None,
    output_device: options.OutputDevice = None,
    duration: Annotated[
        float | None, Option(metavar="SECONDS", min=0, help="Hang up after this long.")
    ] = None,
    *,
    flags: options.SettingsFlags,
    seed: options.Seed = 0,
    output: options.OutputFlags,
) -> None:
    """Talk to the pipeline through your microphone and speakers."""
    from turnscope.core.process import prepare_process

    prepare_process()

    import asyncio
    from collections.abc import AsyncIterator
    from contextlib import asynccontextmanager, closing, nullcontext

    from rich.live import Live

    from turnscope.caller.agents import Agent, stack_details
    from turnscope.cli import console
    from turnscope.cli.outputs import Outputs
    from turnscope.cli.running import run_call_command
    from turnscope.core.errors import InputError
    from turnscope.instrumentation.call_sink import CallSink
    from turnscope.instrumentation.detection.caller_turn_sink import CallerTurnSink
    from turnscope.instrumentation.detection.silero import load_silero
    from turnscope.pipeline.call import run_call
    from turnscope.pipeline.stack import open_stack
    from turnscope.pipeline.transports.devices import choose_device
    from turnscope.pipeline.transports.echo import GUARDS
    from turnscope.pipeline.transports.live import LiveTransport
    from turnscope.views.status import Status

    settings = flags.load()
    if settings.output.delay_ms or settings.simulated_line:
        raise InputError("output.delay_ms and [line] simulate a line, and live has a real one. Remove them.")
    outputs = Outputs(output, settings.budget)
    devices = choose_device("input", input_device), choose_device("output", output_device)
    try:
        guard = GUARDS[settings.live.echo]()
    except ImportError:
        console.warn(
            "The echo canceller (pywebrtc-audio) is missing, so the call is half duplex: no barge-in."
        )
        guard = GUARDS["half_duplex"]()
    load_silero()

    @asynccontextmanager
    async def open_live() -> AsyncIterator[Agent]:
        async def talk(sink: CallSink, stop: asyncio.Event, seed: int, gate: object = None) -> None:
            with closing(CallerTurnSink(sink)) as listening:
                status = Status(listening)
                shown = outputs.console.is_terminal and not output.as_json
                with (
                    Live(status, console=outputs.console, refresh_per_second=8, transient=True)
                    if shown
                    else nullcontext()
                ):
                    console.progress(
                        f"Listening on {devices[0].name}, speaking on {devices[1].name}. Ctrl-C hangs up."
                    )
                    transport = LiveTransport(devices, guard, status, settings.live.unreported_ms, duration)
                    await run_call(stack, transport, stop, stop_is_hang_up=True)

        async with open_stack(settings, seed, console.progress) as stack:
            yield Agent(
                {"command": "live", "seed": seed, **stack_details(stack.settings), **stack.details}, talk
            )

    run_call_command(open_live(), outputs, ends_by_signal=True)
