"""Lines to paste into a Pipecat bot. tests/bots/test_snippets.py runs them."""

_SMART_TURN_IMPORTS = """\
# At the top of the file:
from pipecat.audio.turn.smart_turn.base_smart_turn import SmartTurnParams
from pipecat.audio.turn.smart_turn.local_smart_turn_v3 import LocalSmartTurnAnalyzerV3
from pipecat.turns.user_stop import TurnAnalyzerUserTurnStopStrategy"""
# The analyzer holds a call's audio, so it is made with the aggregator and not once for the file.
_SMART_TURN = """\
TurnAnalyzerUserTurnStopStrategy(turn_analyzer=LocalSmartTurnAnalyzerV3(
    params=SmartTurnParams($parameters),
))"""

_FIRST_CLAUSE = r"""# At the top of the file:
import re
from pipecat.processors.aggregators.llm_text_processor import LLMTextProcessor
from pipecat.utils.text.simple_text_aggregator import SimpleTextAggregator

class FirstClauseAggregator(SimpleTextAggregator):
    CLAUSE = re.compile(r"[^\W\d][,;:]$$|(\S+\s+){$words}$$")
    first = True

    async def aggregate(self, text):
        for character in text:
            ends = self.first and self.CLAUSE.search(self.text.text + character)
            async for sentence in super().aggregate(character):
                self.first = False
                yield sentence
            if ends and self.first:
                self.first = False
                yield await super().flush()

    async def flush(self):
        self.first = True
        return await super().flush()

    async def handle_interruption(self):
        self.first = True
        await super().handle_interruption()

# In Pipeline([...]), just before the TTS service:
LLMTextProcessor(text_aggregator=FirstClauseAggregator()),"""

_TRIM_SILENCE = """\
# At the top of the file:
import numpy as np
from pipecat.frames.frames import TTSAudioRawFrame, TTSStartedFrame
from pipecat.processors.frame_processor import FrameProcessor

class TrimSilence(FrameProcessor):
    leading = False

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, TTSStartedFrame):
            self.leading = True
        elif self.leading and isinstance(frame, TTSAudioRawFrame):
            samples = np.frombuffer(frame.audio, np.int16).reshape(-1, frame.num_channels)
            loud = np.flatnonzero(np.abs(samples[:, 0].astype(int)) > 100)
            if not loud.size:
                return
            self.leading = False
            frame.audio, frame.num_frames = samples[loud[0] :].tobytes(), len(samples[loud[0] :])
        await self.push_frame(frame, direction)

# In Pipeline([...]), just after the TTS service:
TrimSilence(),"""

_SHORT_HISTORY = """\
# At the top of the file:
from pipecat.frames.frames import LLMContextFrame
from pipecat.processors.frame_processor import FrameProcessor

class ShortHistory(FrameProcessor):
    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, LLMContextFrame):
            old = frame.context.get_messages()
            roles = [one.get("role") if isinstance(one, dict) else None for one in old]
            if asked := [n for n, role in enumerate(roles) if role == "user"][-$questions:]:
                prompts = [old[n] for n in range(asked[0]) if roles[n] in ("system", "developer")]
                frame.context.set_messages(prompts + old[asked[0] :])
        await self.push_frame(frame, direction)

# In Pipeline([...]), just before the LLM service:
ShortHistory(),"""

PIPECAT = {
    "first_clause": _FIRST_CLAUSE,
    "trim_silence": _TRIM_SILENCE,
    "short_history": _SHORT_HISTORY,
    "spoken_result": """\
# At the top of the file:
from pipecat.frames.frames import FunctionCallResultProperties, TTSSpeakFrame

# In the handler of $tool, in place of its result_callback, with your own sentence:
answer = "That is done."
await params.llm.push_frame(TTSSpeakFrame(answer))
await params.result_callback(answer, properties=FunctionCallResultProperties(run_llm=False))""",
    "SmartTurnParams.stop_secs": f"""{_SMART_TURN_IMPORTS}
from pipecat.turns.user_turn_strategies import UserTurnStrategies

# In LLMUserAggregatorParams(...):
user_turn_strategies=UserTurnStrategies(stop=[{_SMART_TURN}]),""",
    "smart_turn_strategy": f"""{_SMART_TURN_IMPORTS}

# In $strategies(...), beside any other stop strategy:
stop=[{_SMART_TURN}],""",
    "turn_analyzer": """\
# At the top of the file:
from pipecat.audio.turn.smart_turn.base_smart_turn import SmartTurnParams

# In $analyzer(...):
params=SmartTurnParams($parameters),""",
    "VADParams.stop_secs": """\
# At the top of the file:
from pipecat.audio.vad.vad_analyzer import VADParams

# In $analyzer(...):
params=VADParams($parameters),""",
    "incomplete_timeouts": """\
# At the top of the file:
from pipecat.turns.user_turn_completion_mixin import UserTurnCompletionConfig

# In $owner(...):
$argument=UserTurnCompletionConfig($parameters),""",
    "user_speech_timeout": "# In SpeechTimeoutUserTurnStopStrategy(...):\nuser_speech_timeout=$seconds,",
    "user_turn_stop_timeout": "# In LLMUserAggregatorParams(...):\nuser_turn_stop_timeout=$seconds,",
    "ttfs_p99_latency": "# In the STT service's constructor:\nttfs_p99_latency=$seconds,",
}
