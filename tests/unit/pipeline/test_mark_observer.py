"""The observer that turns our own pipeline's frames into marks."""

from pipecat.frames import frames
from pipecat.observers.base_observer import FramePushed
from pipecat.processors.frame_processor import FrameDirection

from turnscope.core.clock import CallClock
from turnscope.pipeline.frames import tag
from turnscope.pipeline.mark_observer import MarkObserver


async def test_reasoning_is_the_first_token_and_a_word_is_the_first_text_each_at_its_push():
    marks, clock = [], CallClock()
    clock.start(0)
    observer = MarkObserver(clock, marks.append, marks.append)
    pushes = {
        10: frames.LLMThoughtTextFrame("Hm"),
        300: frames.LLMTextFrame("\n"),
        900: frames.LLMTextFrame("Yes"),
    }
    for at_ms, frame in pushes.items():
        await observer.on_push_frame(
            FramePushed(None, None, tag(frame, 1, "id"), FrameDirection.DOWNSTREAM, at_ms * 10**6)
        )
    assert [(mark.kind, mark.at_ms) for mark in marks] == [("llm_token", 10), ("llm_text", 900)]
