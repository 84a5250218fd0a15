import pytest

from turnscope.core.errors import InputError
from turnscope.watch.bot_process import last_error, livekit_console_command

CONSOLE = "-m livekit.agents console src/agent.py --connect-addr 127.0.0.1:1"


@pytest.mark.parametrize(
    ("typed", "launcher"),
    [
        ("python src/agent.py", "python"),
        (".venv/bin/python3.12 -u src/agent.py dev", ".venv/bin/python3.12 -u"),
        ("uv run src/agent.py console", "uv run python"),
        ("uv run python -m livekit.agents console src/agent.py", "uv run python"),
    ],
)
def test_an_agents_command_becomes_livekits_console(typed, launcher):
    assert " ".join(livekit_console_command(typed.split(), "127.0.0.1:1")) == f"{launcher} {CONSOLE}"


@pytest.mark.parametrize("typed", ["make run", "python agent.py --room lobby"])
def test_a_command_that_cannot_be_converted_is_refused(typed):
    with pytest.raises(InputError, match="ends with the agent's file"):
        livekit_console_command(typed.split(), "127.0.0.1:1")


def test_the_last_exception_comes_before_what_was_logged():
    logged = "2026-01-01 10:00:00 | ERROR    | bot:run:3 - no answer"
    assert (
        last_error(["    | openai.AuthenticationError: 401", logged, "Bye"])
        == "openai.AuthenticationError: 401"
    )
    assert (last_error([logged, "Bye"]), last_error(["Bye"])) == ("bot:run:3 - no answer", None)


def test_the_error_that_our_own_wait_for_its_port_provokes_is_not_the_bots():
    knock = [
        "ERROR:websockets.server:opening handshake failed",
        "EOFError: stream ends after 0 bytes, before end of line",
        "EOFError: connection closed while reading HTTP request line",
        "websockets.exceptions.InvalidMessage: did not receive a valid HTTP request",
    ]
    assert (last_error(knock), last_error([*knock, "ERROR | no key"])) == (None, "no key")
