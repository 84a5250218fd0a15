"""turnscope devices"""

from typing import Annotated

from typer import Option

from turnscope.cli import options


def devices(
    loopback: Annotated[
        bool, Option("--loopback", help="Play chirps and time their way to the microphone.")
    ] = False,
    input_device: options.InputDevice = None,
    output_device: options.OutputDevice = None,
    as_json: options.AsJson = False,
) -> None:
    """List audio devices, or measure their true round trip."""
    from dataclasses import asdict

    from turnscope.cli import console
    from turnscope.pipeline.transports.devices import choose_device, list_devices
    from turnscope.views.text import plain

    if loopback:
        import asyncio

        from turnscope.pipeline.transports.loopback import CHIRPS, measure_round_trip

        pair = choose_device("input", input_device), choose_device("output", output_device)
        console.progress(f"Playing {CHIRPS} chirps on {pair[1].name}, listening on {pair[0].name}")
        trip = asyncio.run(measure_round_trip(*pair))
        found: object = asdict(trip)
        lines = [
            f"Round trip: {trip.round_trip_ms:.0f} ms "
            f"(median of {trip.chirps_heard}, spread {trip.spread_ms:.0f} ms)",
            f"Not in the devices' own timestamps: {trip.unreported_ms:.0f} ms",
        ]
        if trip.unreported_ms >= 5:
            lines.append(
                f"To count that in live calls, add --set live.unreported_ms={trip.unreported_ms:.0f}"
            )
    else:
        listed = list_devices()
        found = [asdict(device) for device in listed]
        lines = ["  #   in  out    rate  name"]
        for one in listed:
            default = f", default {' and '.join(one.default_for)}" if one.default_for else ""
            figures = f"{one.index:>3} {one.input_channels:>4} {one.output_channels:>4} {one.rate:>7}"
            lines.append(f"{figures}  {plain(one.name)} ({one.host_api}{default})")
    if as_json:
        console.print_json(found)
    else:
        console.results().out("\n".join(lines))
