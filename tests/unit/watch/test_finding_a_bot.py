"""What `watch --call auto` finds in a loaded bot, and which way in it chooses."""

import argparse
import asyncio
import importlib
import select
import socket
import sys
import types

import pytest
from aioice import ice
from aiortc import RTCConfiguration, RTCIceServer, RTCPeerConnection
from fastapi import APIRouter, FastAPI, WebSocket

from turnscope.calls import bot_address
from turnscope.calls.bot_address import CONSOLE, Search
from turnscope.cli.dial_options import DialFlags
from turnscope.core.errors import InputError
from turnscope.watch.taps import confinement, livekit_console
from turnscope.watch.taps.events import BotListening
from turnscope.watch.taps.listening import addresses_of
from turnscope.watch.taps.protocols import protocols_of

WEB, WS = "http://127.0.0.1:7", "ws://127.0.0.1:7/ws"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes a bot's files, and imports the first."""
    monkeypatch.syspath_prepend(tmp_path)

    def loading(**files):
        for name, source in files.items():
            (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        return importlib.import_module(next(iter(files)))

    yield loading
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.parametrize(
    ("source", "protocols"),
    [
        ("def bot(a): return make(a, {'daily': lambda: 1, 'webrtc': lambda: 2})", ["webrtc", "daily"]),
        ("params = {'twilio': lambda: 1}\ndef bot(a): return make(a, params)", ["twilio"]),
        ("params = {'websocket': lambda: ProtobufFrameSerializer()}\ndef bot(a): params", ["pipecat"]),
        ("def bot(a): return isinstance(a, SmallWebRTCRunnerArguments)", ["webrtc"]),
        ("import its_helper\ndef bot(a): its_helper.talk(a)", ["twilio"]),
        ("from its_helper import talk\ndef bot(a): talk(a)", ["twilio"]),
        ("def bot(a):\n    from its_helper import talk\n    talk(a)", ["twilio"]),
        (
            "class Call:\n    def run(self, m): m['streamSid']\ncall = Call()\ndef bot(a): call.run(a)",
            ["twilio"],
        ),
        ("def unused(): TwilioFrameSerializer()\ndef bot(a): 'Not for twilio.'; bot(a)", []),
        # Pipecat's own code names every transport.
        ("from pipecat.runner.utils import create_transport\ndef bot(a): create_transport(a)", []),
    ],
)
def test_a_bots_protocols_are_those_that_its_own_code_can_reach(source, protocols, load):
    bot = load(its_bot=source, its_helper="def talk(a): TwilioFrameSerializer(a)").bot
    assert protocols_of(bot) == protocols


def test_an_apps_own_routes_are_found_through_routers_and_mounts():
    app, inner, router = FastAPI(), FastAPI(), APIRouter(prefix="/calls")

    @router.websocket("/{call}")
    async def stream(link: WebSocket):
        return (await link.receive_json())["streamSid"]

    @inner.websocket("/log")
    async def log(link: WebSocket): ...

    @app.post("/api/offer")
    async def offer(): ...

    app.include_router(router, prefix="/v1")
    app.mount("/admin", inner)
    assert addresses_of(types.SimpleNamespace(app=app), "h:1") == {
        "http://h:1/api/offer": ["webrtc"],
        "ws://h:1/v1/calls/1": ["twilio"],
        "ws://h:1/admin/log": [],
    }


@pytest.mark.parametrize(
    ("chosen", "keys", "paths", "found"),
    [
        (None, "'daily', 'twilio'", ["/ws", "/api/offer"], {WS: ["twilio"], WEB: ["daily"]}),
        ("twilio", "'webrtc', 'twilio'", ["/ws", "/api/offer"], {WS: ["twilio"]}),
        ("websocket", "", ["/ws-client"], {f"{WS}-client": ["pipecat"]}),
        (None, "'webrtc'", ["/ws"], {WEB: ["webrtc (which is not installed for it)"]}),
    ],
)
def test_the_runner_offers_what_its_flag_or_its_bot_allows(chosen, keys, paths, found, load, monkeypatch):
    def endpoint(): ...

    endpoint.__module__ = "pipecat.runner.run"
    bot = load(its_bot=f"def bot(a): return [{keys}]")
    runner = types.SimpleNamespace(
        _turnscope_flags=argparse.Namespace(transport=chosen), _get_bot_module=lambda: bot
    )
    monkeypatch.setitem(sys.modules, endpoint.__module__, runner)
    app = FastAPI()
    for path in paths:
        app.add_api_route(path, endpoint)
    assert addresses_of(app, "127.0.0.1:7") == found


def choose(addresses, protocol=None, rate=None):
    flags = DialFlags(protocol=None if protocol == CONSOLE else protocol)
    return Search(protocol, flags.destination, flags != DialFlags()).choose(
        [BotListening(0, addresses, rate)]
    )


@pytest.mark.parametrize(
    ("addresses", "asked", "aiortc", "url", "protocol"),
    [
        ({WS: ["twilio"], WEB: ["daily", "webrtc"]}, None, True, WEB, "webrtc"),
        ({WS: ["twilio"], WEB: ["webrtc"]}, None, False, WS, "twilio"),
        ({WS: ["twilio"], WEB: ["webrtc"]}, "twilio", True, WS, "twilio"),
        ({f"{WS}/log": [], WS: ["twilio"]}, None, True, WS, "twilio"),
        ({WS: []}, "pipecat", True, WS, "pipecat"),
    ],
)
def test_one_way_in_is_chosen(addresses, asked, aiortc, url, protocol, monkeypatch):
    monkeypatch.setattr(bot_address, "has_aiortc", lambda: aiortc)
    found = choose(addresses, asked).destination
    assert (found.base_url, found.protocol) == (url, protocol)


def test_a_bot_is_called_at_the_rate_that_it_listens_at():
    assert choose({WS: ["pipecat"]}, rate=8000).destination.sample_rate == 8000


@pytest.mark.parametrize(
    ("addresses", "asked", "remedy"),
    [
        ({WEB: ["daily"]}, None, 'takes calls by daily.*add "webrtc" to transport_params'),
        ({WS: ["twilio"]}, "webrtc", "Remove --protocol"),
        ({WS: ["twilio"]}, CONSOLE, "Use --call auto"),
        ({WS: ["twilio"], f"{WS}2": ["twilio"]}, None, "Give --call one of them"),
        ({"127.0.0.1:7": [CONSOLE]}, "twilio", "Remove the flags"),
        ({WS: ["twilio"]}, "twillio", "no protocol 'twillio'"),
    ],
)
def test_a_bot_that_cannot_be_called_gets_a_remedy(addresses, asked, remedy):
    with pytest.raises(InputError, match=remedy):
        choose(addresses, asked)


def test_a_route_of_unknown_protocol_is_not_guessed_at():
    search, heard = Search(None, DialFlags().destination), [BotListening(0, {WS: []})]
    assert search.choose(heard) is None
    assert "Add --protocol" in search.not_found(heard, [7], 120)
    assert "--call ws://127.0.0.1:7/ws" in search.not_found([], [7], 120)


@pytest.mark.parametrize(
    ("url", "protocol"),
    [
        (WEB, "twilio"),
        (f"{WEB}/client/", "webrtc"),
        (f"{WEB}/bot/api/offer?a=1", "webrtc"),
        (f"{WEB}/ws", "twilio"),
        ("ws://127.0.0.1:7", "twilio"),
    ],
)
def test_an_address_implies_its_protocol(url, protocol):
    assert DialFlags().destination(url).protocol == protocol


@pytest.mark.parametrize(
    ("carrier", "arguments"), [("Twilio", ["MZ1"]), ("Telnyx", ["1", "PCMU", "PCMU"]), ("Plivo", ["1"])]
)
def test_no_serializer_needs_a_key_or_hangs_up(carrier, arguments, monkeypatch):
    module = importlib.import_module(f"pipecat.serializers.{carrier.lower()}")
    serializer = getattr(module, f"{carrier}FrameSerializer")
    with pytest.raises(ValueError, match="auto_hang_up"):
        serializer(*arguments)
    monkeypatch.setattr(serializer, "__init__", serializer.__init__)
    confinement.never_hang_up(module)
    own = serializer.InputParams(sample_rate=24_000)
    plain, given = serializer(*arguments)._params, serializer(*arguments, params=own)._params
    assert (plain.auto_hang_up, given.auto_hang_up, given.sample_rate) == (False, False, 24_000)


def test_only_servers_that_would_take_every_interface_are_moved(monkeypatch):
    bound = []
    monkeypatch.setattr(socket.socket, "bind", lambda _, address: bound.append(address[0]))
    confinement.listen_on_loopback()
    with socket.socket() as one:
        for address in (("0.0.0.0", 80), ("", 80), ("192.0.2.1", 80), ("0.0.0.0", 0)):
            one.bind(address)
    assert bound == ["127.0.0.1", "127.0.0.1", "192.0.2.1", "0.0.0.0"]


@pytest.mark.parametrize("asked", [["dev"], ["start"], ["console"], []])
def test_a_livekit_agent_never_joins_a_server_whatever_it_is_asked(asked, monkeypatch):
    class Server:
        def run(self, **options):
            return options

    def run_console(server, connect_addr):
        started.append((server._host, connect_addr, server.run(unregistered=True)))

    started, told = [], []
    cli = types.SimpleNamespace(AgentServer=Server, run_app=None, _run_tcp_console=run_console)
    monkeypatch.setattr(sys, "argv", ["agent.py", *asked])
    monkeypatch.setattr(livekit_console, "announce", told.append)
    monkeypatch.setattr(livekit_console, "report_alone", lambda cause, crash: told.append(cause))
    livekit_console.redirect("127.0.0.1:7", cli)
    for start in (cli.run_app, cli._run_worker, Server.run):
        with pytest.raises(SystemExit):
            start(Server())
    assert started == [("127.0.0.1", "127.0.0.1:7", {"unregistered": True})] * 2
    assert (told[0], "cli.run_app(server)" in told[2]) == ({"127.0.0.1:7": [CONSOLE]}, True)


def test_a_file_that_only_defines_its_server_is_started_by_livekits_module(tmp_path, monkeypatch):
    started, script = [], tmp_path / "agent.py"
    monkeypatch.setattr(sys, "argv", [str(script)])
    monkeypatch.delattr(sys, "last_value", raising=False)
    monkeypatch.setitem(sys.modules, "__main__", types.SimpleNamespace(server=argparse.Namespace()))
    monkeypatch.setattr(livekit_console.os, "execv", lambda _, command: started.append(command[1:]))
    for source in ("server = AgentServer()", "sys.exit('Set a key') or cli.run_app(server)"):
        script.write_text(source)
        livekit_console._start_idle_server(argparse.Namespace)
    assert started == [["-m", "livekit.agents", "console", str(script)]]


def test_an_offer_is_answered_on_loopback_without_asking_the_bots_stun_server(monkeypatch):
    async def answer(stun_port):
        caller = RTCPeerConnection(RTCConfiguration([]))
        bot = RTCPeerConnection(RTCConfiguration([RTCIceServer(f"stun:127.0.0.1:{stun_port}")]))
        caller.createDataChannel("chat")
        await bot.setRemoteDescription(await caller.createOffer())
        await bot.setLocalDescription(await bot.createAnswer())
        sdp = bot.localDescription.sdp
        await asyncio.gather(caller.close(), bot.close())
        return sdp

    monkeypatch.setattr(ice.Connection, "get_component_candidates", ice.Connection.get_component_candidates)
    confinement.answer_on_loopback(ice)
    with socket.socket(type=socket.SOCK_DGRAM) as stun:
        stun.bind(("127.0.0.1", 0))
        sdp = asyncio.run(answer(stun.getsockname()[1]))
        assert select.select([stun], [], [], 0)[0] == []
    assert {line.split()[4] for line in sdp.splitlines() if line.startswith("a=candidate")} == {"127.0.0.1"}
