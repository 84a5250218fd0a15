"""Running a LiveKit agent in its console, whatever its own command asks for. It then joins no server."""

import atexit
import multiprocessing
import os
import sys
from pathlib import Path
from typing import Any

from .link import report_alone
from .listening import announce

# The protocol's name, in what the bot announces.
CONSOLE = "console"


def redirect(address: str, cli: Any) -> None:
    """Changes each way in to `cli`, which is livekit.agents.cli.cli, before the agent's file can take one."""
    run_app = cli.run_app

    def in_console(server: Any, *_: object, **__: object) -> None:
        if not isinstance(server, cli.AgentServer):
            server = cli.AgentServer.from_server_options(server)
        # Its health check takes a free port on every interface, with no flag.
        server._host = "127.0.0.1"
        announce({address: [CONSOLE]})
        run_console(server=server, connect_addr=address)
        # As LiveKit's own command line does.
        sys.exit()

    def unless_downloading(server: Any, **options: Any) -> None:
        (run_app if "download-files" in sys.argv else in_console)(server, **options)

    def never_registered(own: Any, **options: Any) -> Any:
        atexit.unregister(_start_idle_server)
        if not options.get("unregistered"):
            cause = "A test call cannot reach an agent that calls AgentServer.run() itself"
            report_alone(f"{cause}. Start it with cli.run_app(server)", crash=False)
            sys.exit(1)
        return run_server(own, **options)

    # First, so that a version that lacks the rest fails, and does not go on to take real calls.
    cli.run_app = unless_downloading
    run_console, run_server = cli._run_tcp_console, cli.AgentServer.run
    cli.AgentServer.run = never_registered
    cli._run_worker = cli._run_tcp_console = in_console
    # While Python looks for the module of `python -m`, its first argument reads "-m".
    if sys.argv[:2] == ["-m", "console"] and "livekit.agents" in sys.orig_argv:
        sys.argv += ["--connect-addr", address]
    atexit.register(_start_idle_server, cli.AgentServer)


def _start_idle_server(server: type) -> None:
    """A file that is written for `lk agent` only defines its server. LiveKit's own module starts that."""
    defines_one = any(isinstance(one, server) for one in vars(sys.modules["__main__"]).values())
    if not defines_one or hasattr(sys, "last_value") or multiprocessing.parent_process():
        return
    script = Path(sys.argv[0])
    if script.is_file() and b"run_app" not in script.read_bytes():
        os.execv(sys.executable, [sys.executable, "-m", "livekit.agents", "console", str(script)])
