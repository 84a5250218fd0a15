"""Every span and attribute name. The stages' own spans take their names from records.STAGES."""

SERVICE = "turnscope"

TURN = "turn"
CALLER_SPEECH = "caller_speech"
RESPONSE = "response"
BARGE_IN = "barge_in"
OVERLAP = "overlap"
END_OF_TURN = "end_of_turn"
FILLER = "filler"
GREETING = "greeting"
BACKCHANNEL_REPLY = "backchannel_reply"
CONNECT = "connect"
# A service's whole operation is named "<operation> <model>", as the gen_ai conventions ask.
OPERATIONS = {
    "stt": "transcribe",
    "llm": "chat",
    "tool": "execute_tool",
    "tts": "synthesize",
    "model": "converse",
    "playback": "playback",
}

REQUEST_ID = "turnscope.request_id"
CONVERSATION_ID = "gen_ai.conversation.id"
OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
MODEL = "gen_ai.request.model"
USAGE = {"input_tokens": "gen_ai.usage.input_tokens", "output_tokens": "gen_ai.usage.output_tokens"}
TOOL = "gen_ai.tool.name"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"
ERROR_TYPE = "error.type"


def own(field: str) -> str:
    """The attribute for a field of the turn record, which keeps the record's name."""
    return f"turnscope.{field}"
