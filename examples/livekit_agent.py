"""A stock LiveKit agent with a greeting and a 400 ms tool. It needs nothing of Turnscope's.

python -m venv bot && bot/bin/pip install 'livekit-agents[openai]'
turnscope serve --port 8000      # its services, in another terminal; or set OPENAI_BASE_URL
turnscope watch --call auto -- bot/bin/python examples/livekit_agent.py

Its TTS needs a compatible server, such as `turnscope serve`, since OpenAI has deprecated its speech route.
"""

import asyncio
import os

from livekit.agents import Agent, AgentServer, AgentSession, JobContext, cli, function_tool
from livekit.plugins import openai

API = {
    "base_url": os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"),
    "api_key": os.environ.get("OPENAI_API_KEY", "none"),
}
PROMPT = "You take bookings for a restaurant. Answer in one short sentence."
server = AgentServer()


@function_tool
async def find_table() -> str:
    """Finds the next free table."""
    await asyncio.sleep(0.4)
    return "There is one at 19:30."


@server.rtc_session()
async def answer(job: JobContext) -> None:
    session: AgentSession[None] = AgentSession(
        stt=openai.STT(model="gpt-transcribe", **API),
        llm=openai.LLM(model="gpt-5.4-mini", **API),
        tts=openai.TTS(model="tts-1", response_format="pcm", **API),
        turn_handling={"turn_detection": "vad"},
    )
    await session.start(Agent(instructions=PROMPT, tools=[find_table]), room=job.room)
    await session.say("Hello, how can I help?")


if __name__ == "__main__":
    cli.run_app(server)
