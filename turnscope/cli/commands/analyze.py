"""turnscope analyze"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from turnscope.cli import options


def analyze(
    file: Annotated[Path, Argument(metavar="FILE", help="A stereo call, or the caller's side of one.")],
    agent_file: Annotated[Path | None, Argument(metavar="[AGENT_FILE]", help="The agent's side.")] = None,
    caller_channel: Annotated[
        str | None, Option(metavar="CHANNEL", help="left, right or a number from 1. Default: left.")
    ] = None,
    agent_channel: Annotated[
        str | None, Option(metavar="CHANNEL", help="The same. Default: the other one.")
    ] = None,
    offset: Annotated[
        float, Option(metavar="SECONDS", help="How much later the agent's side starts; negative if earlier.")
    ] = 0.0,
    *,
    output: options.OutputFlags,
) -> None:
    """Time the gaps and barge-ins in a call recorded anywhere."""
    import time
    from contextlib import closing

    from turnscope.analyze.recorded_call import RecordedCall
    from turnscope.audio_fixtures.audio import file_details
    from turnscope.audio_fixtures.labels import label_file, labels_for
    from turnscope.audio_fixtures.two_sides import read_sides
    from turnscope.cli import console
    from turnscope.cli.outputs import Outputs
    from turnscope.core.audio_format import RATE
    from turnscope.instrumentation.detection.speech_edges import Segment

    outputs = Outputs(output, {})
    shift_ms = max(-offset, 0) * 1000
    labelled = [
        Segment(one.start_s * 1000 + shift_ms, one.end_s * 1000 + shift_ms) for one in labels_for(file)
    ]
    with closing(RecordedCall()) as call:
        call.load(read_sides(file, agent_file, RATE, caller_channel, agent_channel, offset))
        marks = call.marks(labelled)
        for warning in call.warnings:
            console.warn(warning)
        chosen = {"caller_channel": caller_channel, "agent_channel": agent_channel, "offset_s": offset}
        read = filter(None, (file, agent_file, label_file(file) if labelled else None))
        inputs = [file_details(path) for path in read]
        details = {"command": "analyze", "settings": {"analyze": chosen}, "inputs": inputs}
        writer = outputs.open(details, length_ms=marks[-1].at_ms)
        # The call is dated as if it had just ended, so that its traces are among Jaeger's recent ones.
        writer.start(time.time_ns() - round(marks[-1].at_ms * 1e6))
        for block in call.stereo():
            writer.audio(block)
            writer.drain()
        for mark in marks:
            writer.mark(mark)
        raise Exit(outputs.conclude_call(writer.finish()))
