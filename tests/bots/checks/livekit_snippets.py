"""Runs on a bot's own Python. Each pasted setting is read back as the tap reads it."""

import asyncio
import json
import sys
from array import array

from bot_settings import livekit_settings
from livekit import rtc
from livekit.agents import Agent, AgentSession, ChatContext
from livekit.agents.voice.agent_activity import AgentActivity

SNIPPETS = json.load(sys.stdin)
PROMPT = "secret prompt"


def agent_of(name, kind):
    names = {}
    exec(*SNIPPETS[name], names)
    return names[kind](instructions=PROMPT)


async def stream(items):
    for item in items:
        yield item


async def whole_request(_agent, text, _settings):
    yield "".join([words async for words in text]).strip()


def sound(*samples):
    return rtc.AudioFrame(array("h", samples).tobytes(), 16000, 1, len(samples))


async def main():
    session = AgentSession(turn_handling={"turn_detection": "vad"})
    clauses = agent_of("first_clause", "FirstClauseAgent")
    settings = [livekit_settings(AgentActivity(Agent(instructions=PROMPT), session))]
    for name in ("endpointing.min_delay", "endpointing.max_delay", "min_silence_duration", "preemptive"):
        exec(*SNIPPETS[name], {"session": session})
    settings.append(livekit_settings(AgentActivity(clauses, session)))

    Agent.default.tts_node = whole_request
    replies = (stream(text.replace(" ", "| ").split("|")) for text in sys.argv[1:])
    said = [piece for reply in replies async for piece in clauses.tts_node(reply, None) if piece]
    Agent.default.tts_node = lambda *_: stream([sound(0, 0), sound(3, 900, 0), sound(0)])
    trimmed = agent_of("trim_silence", "TrimSilenceAgent").tts_node(None, None)
    heard = [list(frame.data) async for frame in trimmed]

    context = ChatContext()
    talk = [(role, f"{n}") for n in range(5) for role in ("user", "assistant")]
    for role, content in [("system", PROMPT), *talk[:-1]]:
        context.add_message(role=role, content=content)
    Agent.default.llm_node = lambda _agent, asked, *_: [one.text_content for one in asked.items]
    history = agent_of("short_history", "ShortHistoryAgent").llm_node(context, [], None)
    print(json.dumps({"settings": settings, "said": said, "heard": heard, "history": history}))


asyncio.run(main())
