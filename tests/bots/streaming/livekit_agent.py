"""A LiveKit agent on streaming services of its own. Each turn has another cause of delay."""

import asyncio
import os
from pathlib import Path

import numpy as np
from livekit import agents
from livekit.agents import Agent, AgentSession, function_tool, llm, stt, tts

TURNS = os.environ["TURNS"].split()
SPEECH = Path(os.environ["SPEECH"]).read_bytes()
OPTIONS = agents.DEFAULT_API_CONNECT_OPTIONS
now = {"turn": None, "called": False}
server = agents.AgentServer()


class Ears(stt.STT):
    async def _recognize_impl(self, *_, **__):
        raise NotImplementedError

    def stream(self, **_):
        return Hearing(stt=self, conn_options=OPTIONS)


class Hearing(stt.RecognizeStream):
    """It closes one segment in the middle of the speech, and another 0.7 s after it."""

    async def _run(self):
        heard_s = quiet_s = None
        async for frame in self._input_ch:
            loud = np.frombuffer(getattr(frame, "data", b""), np.int16).max(initial=0) > 1000
            if heard_s is None and loud:
                heard_s = 0
                now.update(turn=TURNS.pop(0), called=False)
            if heard_s is not None:
                if heard_s < 0.5 <= (heard_s := heard_s + frame.duration):
                    self._say("What should")
                if (quiet_s := 0 if loud else quiet_s + frame.duration) > 0.7:
                    self._say("I see?")
                    heard_s = None

    def _say(self, text):
        words = [stt.SpeechData(language="en", text=text)]
        self._event_ch.send_nowait(stt.SpeechEvent(stt.SpeechEventType.FINAL_TRANSCRIPT, alternatives=words))


class Brain(llm.LLM):
    model = "first"

    def chat(self, *, chat_ctx, tools=None, **_):
        return Thought(self, chat_ctx=chat_ctx, tools=tools or [], conn_options=OPTIONS)


class OtherBrain(Brain):
    model = "second"


class Thought(llm.LLMStream):
    async def _run(self):
        await asyncio.sleep(0.2)
        delta = llm.ChoiceDelta(role="assistant", content="Here it is.")
        if now["turn"] in ("hand_over", "break_down", "decline") and not now["called"]:
            call = llm.FunctionToolCall(name=now["turn"], arguments="{}", call_id=now["turn"])
            delta = llm.ChoiceDelta(role="assistant", content="One moment.", tool_calls=[call])
        self._event_ch.send_nowait(llm.ChatChunk(id="reply", delta=delta))


class Voice(tts.TTS):
    def synthesize(self, text, **_):
        return Speech(tts=self, input_text=text, conn_options=OPTIONS)


class Speech(tts.ChunkedStream):
    async def _run(self, output):
        await asyncio.sleep(0.1)
        output.initialize(request_id="speech", sample_rate=24_000, num_channels=1, mime_type="audio/pcm")
        output.push(SPEECH)
        output.flush()


class Desk(Agent):
    async def on_user_turn_completed(self, turn_ctx, new_message):
        if now["turn"] == "hook":
            await asyncio.sleep(0.9)
            turn_ctx.add_message(role="assistant", content="Some notes.")

    async def llm_node(self, chat_ctx, tools, model_settings):
        if now["turn"] == "node":
            await asyncio.sleep(1.8)
        async for chunk in Agent.default.llm_node(self, chat_ctx, tools, model_settings):
            yield chunk

    @function_tool
    async def hand_over(self):
        """Hands the caller to a specialist."""
        now["called"] = True
        return Specialist(instructions="Be brief.", llm=OtherBrain())

    @function_tool
    async def break_down(self):
        """Raises."""
        now["called"] = True
        raise LookupError("no such table")

    @function_tool
    async def decline(self):
        """Tells the LLM that it cannot."""
        now["called"] = True
        raise agents.ToolError("That table is taken.")


class Specialist(Desk):
    async def on_enter(self):
        await asyncio.sleep(0.9)
        self.session.generate_reply()


@server.rtc_session()
async def answer(job):
    session = AgentSession(
        stt=Ears(capabilities=stt.STTCapabilities(streaming=True, interim_results=False)),
        llm=Brain(),
        tts=Voice(capabilities=tts.TTSCapabilities(streaming=False), sample_rate=24_000, num_channels=1),
        aec_warmup_duration=None,
        turn_handling={
            "turn_detection": "vad",
            "endpointing": {"min_delay": 1.8},
            "interruption": {"mode": "vad"},
        },
    )
    await session.start(Desk(instructions="Be brief."), room=job.room)


if __name__ == "__main__":
    agents.cli.run_app(server)
