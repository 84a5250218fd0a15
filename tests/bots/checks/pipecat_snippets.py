"""Runs on a bot's own Python. Each pasted setting is read back as the tap reads it."""

import asyncio
import json
import sys
from array import array

from bot_settings import pipecat_settings
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames import frames
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMUserAggregator, LLMUserAggregatorParams
from pipecat.processors.frame_processor import FrameDirection
from pipecat.services.openai.stt import OpenAISTTService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.turns.user_stop import SpeechTimeoutUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies

SNIPPETS = json.load(sys.stdin)
API = {"api_key": "secret-of-the-bot", "base_url": "http://127.0.0.1:1/v1"}
# What a bot has imported already, where the lines go inside one of these.
OWN = (LLMUserAggregatorParams, OpenAISTTService, SileroVADAnalyzer, SpeechTimeoutUserTurnStopStrategy)
PROMPT = {"role": "system", "content": "secret prompt"}


def built(name, around="{}"):
    *top, lines = SNIPPETS[name]
    names = {one.__name__: one for one in (*OWN, UserTurnStrategies)} | {"API": API}
    exec("\n".join(top), names)
    return eval(around.format(lines), names)


def aggregator(name, around):
    return pipecat_settings(LLMUserAggregator(LLMContext([PROMPT]), params=built(name, around)))


async def through(processor, *given):
    pushed = []

    async def push(frame, direction=None):
        pushed.append(frame)

    processor.push_frame = push
    for frame in given:
        await processor.process_frame(frame, FrameDirection.DOWNSTREAM)
    return pushed


def reply(text):
    return [*map(frames.LLMTextFrame, text.replace(" ", "| ").split("|")), frames.LLMFullResponseEndFrame()]


def sound(*samples):
    return frames.TTSAudioRawFrame(array("h", samples).tobytes(), 16000, 1)


async def main():
    params, strategies = "LLMUserAggregatorParams({})", "user_turn_strategies=UserTurnStrategies({})"
    silence = "stop=[SpeechTimeoutUserTurnStopStrategy({})]"
    (clauses,), (trim,), (history,) = map(built, ("first_clause", "trim_silence", "short_history"))
    settings = [
        aggregator("SmartTurnParams.stop_secs", params),
        aggregator("smart_turn_strategy", params.format(strategies)),
        aggregator("VADParams.stop_secs", params.format("vad_analyzer=SileroVADAnalyzer({})")),
        aggregator("user_speech_timeout", params.format(strategies.format(silence))),
        aggregator("user_turn_stop_timeout", params),
        pipecat_settings(built("ttfs_p99_latency", "OpenAISTTService(**API, {})")),
        pipecat_settings(OpenAITTSService(**API)) | pipecat_settings(clauses),
    ]
    if "incomplete" in SNIPPETS:
        settings[-1] |= aggregator("incomplete", params.format("filter_incomplete_user_turns=True, {}"))
    said = await through(clauses, *(frame for text in sys.argv[1:] for frame in reply(text)))
    heard = await through(trim, frames.TTSStartedFrame(), sound(0, 0), sound(3, 900, 0), sound(0))
    talk = [{"role": role, "content": f"{n}"} for n in range(5) for role in ("user", "assistant")]
    context = LLMContext([PROMPT, *talk[:-1]])
    await through(history, frames.LLMContextFrame(context))
    found = {
        "settings": settings,
        "said": [one.text for one in said if isinstance(one, frames.AggregatedTextFrame)],
        "heard": [list(array("h", one.audio)) for one in heard[1:]],
        "history": [one["content"] for one in context.get_messages()],
    }
    print(json.dumps(found))


asyncio.run(main())
