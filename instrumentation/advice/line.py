"""Changes to the way between the agent and the caller's ear: the network, its buffers and the device."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean, median

from turnscope.instrumentation.advice.change import MeasuredAgent, Proposal
from turnscope.instrumentation.advice.critical_path import uplink_ms

# Every transport takes a frame or two.
_UNAVOIDABLE_MS = 60


def line_changes(agent: MeasuredAgent) -> Iterator[Proposal]:
    # Behind a filler, `playout` is also the wait for it to end, so the other turns tell the line's share.
    plain = [one.stages.get("playout", 0) for one in agent.records if not one.filler]
    usual_ms = median(plain or [2 * uplink_ms(one) for one in agent.records])
    line = [
        min(one.stages.get("playout", 0), usual_ms) if one.filler else one.stages.get("playout", 0)
        for one in agent.records
    ]
    if fmean(line) <= _UNAVOIDABLE_MS:
        return
    remark = "Put the agent in the region of its callers or carrier, and check each jitter and output buffer."
    if delay_ms := agent.setting("line.delay_ms"):
        setting = f"line.delay_ms={delay_ms / 2:g}"
        # Half is saved each way.
        paths = [replace(path, rest_ms=path.rest_ms - delay_ms) for path in agent.paths]
        yield Proposal(f"Halve the line's delay ({setting})", "playout", paths, setting, remark)
    if fmean(line) - 2 * (delay_ms or 0) > _UNAVOIDABLE_MS:
        paths = [
            replace(path, rest_ms=path.rest_ms - max(ms / 2 - (delay_ms or 0), 0))
            for path, ms in zip(agent.paths, line, strict=True)
        ]
        what = "the buffers' delay" if delay_ms else "the delay of the line and its buffers"
        yield Proposal(f"Halve {what} (playout)", "playout", paths, remark=remark, speed_up=True)
