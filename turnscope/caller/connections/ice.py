"""Choosing the addresses that a WebRTC call binds and contacts."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import unquote

_SERVER = re.compile(
    r"(?P<scheme>stun|turns?):(?://)?(?:(?P<user>[^@]+):(?P<password>[^:@]+)@)?"
    r"(?P<place>(?P<host>[\w.-]+)(?::(?P<port>\d{1,5}))?(?P<transport>\?transport=(?:udp|tcp))?)",
    re.ASCII,
)
_CANDIDATE = "a=candidate:"
_ADDRESS_FIELD = 4


@dataclass(frozen=True)
class IceServer:
    """A STUN or TURN server."""

    url: str
    host: str
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, text: str) -> "IceServer":
        found = _SERVER.fullmatch(text)
        if not found or int(found["port"] or 1) > 65535 or (found["scheme"] == "stun" and found["transport"]):
            raise ValueError("write it as stun:HOST:PORT, or turn:USER:PASSWORD@HOST:PORT.")
        login = [part and unquote(part) for part in (found["user"], found["password"])]
        return cls(f"{found['scheme']}:{found['place']}", found["host"], *login)


async def local_addresses(hosts: Iterable[str]) -> list[str]:
    """The addresses of this machine from which `hosts` are reached. Nothing is sent to find them."""
    addresses = []
    for host in hosts:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, 9, type=socket.SOCK_DGRAM)
            # IPv4 comes first, as aioice asks a STUN server in nothing else.
            family, _, _, _, place = min(found, key=lambda one: one[0] != socket.AF_INET)
            with socket.socket(family, socket.SOCK_DGRAM) as probe:
                probe.connect(place)
                addresses.append(probe.getsockname()[0])
        except (OSError, UnicodeError):
            continue
    return list(dict.fromkeys(addresses))


def usable_candidates(sdp: str, same_machine: bool) -> tuple[str, list[str]]:
    """An answer with only the candidates to try, and their addresses.

    Loopback is enough if the agent is on this machine and offers it, and is no use otherwise. A name is left
    out, as it would be looked up by multicast.
    """
    lines = sdp.splitlines()
    offered = {line: address for line in lines if (address := _address(line))}
    loopback = {line: address for line, address in offered.items() if address.is_loopback}
    others = {line: address for line, address in offered.items() if not address.is_loopback}
    chosen = loopback if same_machine and loopback else others
    kept = [line for line in lines if line in chosen or not line.startswith(_CANDIDATE)]
    return "\r\n".join([*kept, ""]), list(dict.fromkeys(map(str, chosen.values())))


def _address(line: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(line.split()[_ADDRESS_FIELD]) if line.startswith(_CANDIDATE) else None
    except (ValueError, IndexError):
        return None
