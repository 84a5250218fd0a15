"""Why a hosted LLM stopped with nothing to say, and how much it has said."""

from turnscope.core.failure import ServiceError

_LIMIT = ("length", "max_tokens", "max_output_tokens")
_FILTER = ("content_filter", "refusal")
_TOOLS = ("tool_calls", "function_call", "tool_use")
# Few tokens are longer, and it gives a count for scripts that have no spaces.
_CHARACTERS_A_TOKEN = 8


class TokenLimitError(ServiceError):
    """The token limit ran out before the model had said anything."""


def unspoken_reply(server: str, stop_reason: str | None, max_tokens: int, reasoned: bool) -> ServiceError:
    """Why a reply that ended for `stop_reason` has nothing to say."""
    if stop_reason in _LIMIT:
        spent = "on reasoning" if reasoned else "with no text, as a model that hides its reasoning does"
        return TokenLimitError(
            f"{server} spent the whole limit of {max_tokens:,} tokens {spent} (it ended with {stop_reason}). "
            "Raise max_tokens, or lower the model's reasoning effort."
        )
    if stop_reason in _FILTER:
        return ServiceError(f"{server} withheld the reply (it ended with {stop_reason})", "refused")
    if stop_reason in _TOOLS:
        return ServiceError(f"{server} replied with only a tool call, and nothing to say")
    if reasoned:
        return ServiceError(f"{server} replied with only reasoning, and nothing to say")
    return ServiceError(f"{server} finished without generating anything to say: the reply is empty")


def cut_tool_call(server: str, max_tokens: int) -> ServiceError:
    return TokenLimitError(
        f"{server} reached the limit of {max_tokens:,} tokens inside a tool call. Raise max_tokens."
    )


def min_tokens_in(text: str) -> int:
    """A count that no tokenizer goes under, so that a reply is never cut before its limit."""
    return max(len(text.split()), len(text) // _CHARACTERS_A_TOKEN)
