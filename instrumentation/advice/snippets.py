"""The lines that make a change in a watched bot. Each part starts with a comment that says where it goes."""

from string import Template

from turnscope.instrumentation.advice.change import MeasuredAgent
from turnscope.instrumentation.advice.snippets_livekit import LIVEKIT
from turnscope.instrumentation.advice.snippets_pipecat import PIPECAT

_SNIPPETS = {"pipecat": PIPECAT, "livekit": LIVEKIT}
_VAD_PARAMETERS = ("start_secs", "confidence", "min_volume")
_INCOMPLETE_TIMEOUTS = ("incomplete_short_timeout", "incomplete_long_timeout")
_SMART_TURN_PARAMETERS = ("pre_speech_ms", "max_duration_secs")


def snippet(agent: MeasuredAgent, name: str, **values: object) -> str | None:
    if (template := _SNIPPETS.get(agent.framework, {}).get(name)) is None:
        return None
    # An LLM chooses a tool's name, and a line break in one would end its comment.
    return Template(template).substitute({key: " ".join(str(one).split()) for key, one in values.items()})


def setting_snippet(agent: MeasuredAgent, setting: str, seconds: str) -> str | None:
    """Lines that set it, and keep the values that the bot has beside it."""
    bot = agent.bot

    def parameters(*others: str) -> str:
        owner = setting.partition(".")[0]
        kept = (f"{name}={bot[f'{owner}.{name}']:g}" for name in others if f"{owner}.{name}" in bot)
        return ", ".join([f"stop_secs={seconds}", *kept])

    if setting == "VADParams.stop_secs":
        analyzer = bot.get("vad_analyzer", "SileroVADAnalyzer")
        return snippet(agent, setting, analyzer=analyzer, parameters=parameters(*_VAD_PARAMETERS))
    if setting in _INCOMPLETE_TIMEOUTS:
        both = {name: f"{bot[name]:g}" for name in _INCOMPLETE_TIMEOUTS if name in bot} | {setting: seconds}
        owner, argument = "FilterIncompleteUserTurnStrategies", "config"
        if bot.get("filter_incomplete_user_turns"):
            owner, argument = "LLMUserAggregatorParams", "user_turn_completion_config"
        given = ", ".join(map("=".join, both.items()))
        return snippet(agent, "incomplete_timeouts", owner=owner, argument=argument, parameters=given)
    if setting != "SmartTurnParams.stop_secs":
        return snippet(agent, setting, seconds=seconds)
    analyzer, strategies = bot.get("turn_analyzer"), bot.get("user_turn_strategies")
    if analyzer not in (None, "LocalSmartTurnAnalyzerV3"):
        name = "turn_analyzer"
    else:
        # Pipecat makes the strategies itself for a bot that only asks for that filter.
        name = (
            "smart_turn_strategy" if strategies and not bot.get("filter_incomplete_user_turns") else setting
        )
    values = parameters(*_SMART_TURN_PARAMETERS)
    return snippet(agent, name, analyzer=analyzer, strategies=strategies, parameters=values)
