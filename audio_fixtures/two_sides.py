"""A recorded call as two aligned channels: the caller's, then the agent's."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from turnscope.audio_fixtures.audio import MAX_HOURS, read_blocks, read_mono_blocks
from turnscope.core.audio_format import Audio
from turnscope.core.errors import InputError

_NAMED_CHANNELS = {"left": 1, "right": 2}


def read_sides(
    file: Path,
    agent_file: Path | None,
    rate: int,
    caller_channel: str | None = None,
    agent_channel: str | None = None,
    offset_s: float = 0.0,
) -> Iterator[Audio]:
    """Blocks of frames by two. A positive offset says that the agent's side starts that much later."""
    if not abs(offset_s) <= MAX_HOURS * 3600:
        raise InputError(f"The offset must be a number of seconds, within {MAX_HOURS} hours.")
    caller, agent = _number(caller_channel), _number(agent_channel)
    if agent_file is None:
        caller = caller or (2 if agent == 1 else 1)
        agent = agent or (1 if caller == 2 else 2)
        if caller == agent:
            raise InputError("The caller and the agent are given the same channel. Give each its own.")
        if next(read_blocks(file, rate)).shape[1] == 1:
            raise InputError(
                f"{file} is mono: both voices are mixed into one channel, so they cannot be told apart. "
                "Export the call in stereo with a side on each channel, or as two files."
            )
    shift = round(offset_s * rate)
    return _zipped(
        chain(_silence(-shift, rate), _side(file, caller, rate)),
        chain(_silence(shift, rate), _side(agent_file or file, agent, rate)),
    )


def _number(channel: str | None) -> int | None:
    if channel is None:
        return None
    number = _NAMED_CHANNELS.get(channel.lower()) or (int(channel) if channel.isdecimal() else 0)
    if not number:
        raise InputError(f"{channel!r} is not a channel. Give left, right, or a number from 1.")
    return number


def _side(path: Path, channel: int | None, rate: int) -> Iterator[Audio]:
    if channel is None:
        yield from read_mono_blocks(path, rate)
        return
    for block in read_blocks(path, rate):
        if channel > block.shape[1]:
            raise InputError(f"{path} has no channel {channel}. Choose one from 1 to {block.shape[1]}.")
        yield block[:, channel - 1]


def _silence(count: int, size: int) -> Iterator[Audio]:
    return (np.zeros(min(size, count - start), np.float32) for start in range(0, count, size))


def _zipped(*sides: Iterable[Audio]) -> Iterator[Audio]:
    """The sides as the channels of one stream. The shorter is padded with silence."""
    sources = [(block for block in side if len(block)) for side in sides]
    held = [np.zeros(0, np.float32) for _ in sides]
    while True:
        held = [
            block if len(block) else next(source, block) for block, source in zip(held, sources, strict=True)
        ]
        count = min((len(block) for block in held if len(block)), default=0)
        if not count:
            return
        yield np.stack(
            [block[:count] if len(block) else np.zeros(count, np.float32) for block in held], axis=1
        )
        held = [block[count:] for block in held]
