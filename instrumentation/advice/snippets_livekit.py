"""Lines to paste into a LiveKit agent. tests/bots/test_snippets.py runs them."""

_BEFORE_START = "# Just before session.start(...):\n"

# The first clause is a request of its own, since a TTS plugin may itself wait for a whole sentence.
_FIRST_CLAUSE = r"""# At the top of the file, and use FirstClauseAgent wherever the bot uses Agent:
import re
from livekit.agents import Agent

class FirstClauseAgent(Agent):
    CLAUSE = re.compile(r"[^\W\d][,;:!?]|[^\W\d]{3}\.\s")
    WORDS = re.compile(r"(\S+\s+){$words}")

    async def tts_node(self, text, model_settings):
        text, held, clause = aiter(text), "", None
        async for words in text:
            held += words
            if clause := self.CLAUSE.search(held) or self.WORDS.search(held):
                break
        cut = clause.end() if clause else len(held)

        async def first():
            yield held[:cut]

        async def rest():
            yield held[cut:]
            async for words in text:
                yield words

        for part in (first, rest):
            async for frame in super().tts_node(part(), model_settings):
                yield frame"""

_TRIM_SILENCE = """\
# At the top of the file, and use TrimSilenceAgent wherever the bot uses Agent:
import numpy as np
from livekit import rtc
from livekit.agents import Agent

class TrimSilenceAgent(Agent):
    async def tts_node(self, text, model_settings):
        leading = True
        async for frame in super().tts_node(text, model_settings):
            if leading:
                samples = np.frombuffer(frame.data, np.int16).reshape(-1, frame.num_channels)
                loud = np.flatnonzero(np.abs(samples[:, 0].astype(int)) > 100)
                if not loud.size:
                    continue
                leading, kept, userdata = False, samples[loud[0] :], frame.userdata
                frame = rtc.AudioFrame(kept.tobytes(), frame.sample_rate, frame.num_channels, len(kept))
                frame.userdata.update(userdata)
            yield frame"""

_SHORT_HISTORY = """\
# At the top of the file, and use ShortHistoryAgent wherever the bot uses Agent:
from livekit.agents import Agent, ChatContext

class ShortHistoryAgent(Agent):
    def llm_node(self, chat_ctx, tools, model_settings):
        old = chat_ctx.items
        roles = [getattr(one, "role", None) for one in old]
        if asked := [n for n, role in enumerate(roles) if role == "user"][-$questions:]:
            prompts = [old[n] for n in range(asked[0]) if roles[n] in ("system", "developer")]
            chat_ctx = ChatContext(prompts + old[asked[0] :])
        return super().llm_node(chat_ctx, tools, model_settings)"""

LIVEKIT = {
    "first_clause": _FIRST_CLAUSE,
    "trim_silence": _TRIM_SILENCE,
    "short_history": _SHORT_HISTORY,
    "spoken_result": """\
# At the top of the file:
from livekit.agents import get_job_context

# In $tool, in place of its return, with your own sentence:
get_job_context().primary_session.say("That is done.")
return None""",
    "preemptive": _BEFORE_START
    + "session.options.preemptive_generation.update(enabled=True, preemptive_tts=True)",
    "endpointing.min_delay": _BEFORE_START
    + 'session.update_options(endpointing_opts={"min_delay": $seconds})',
    "endpointing.max_delay": _BEFORE_START
    + 'session.update_options(endpointing_opts={"max_delay": $seconds})',
    "min_silence_duration": _BEFORE_START + "session.vad.update_options(min_silence_duration=$seconds)",
}
