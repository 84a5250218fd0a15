"""`watch --call auto`: choosing how to call a bot, from where it says that it listens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from turnscope.caller.destination import PROTOCOLS, Destination, has_aiortc
from turnscope.core.errors import InputError, suggest
from turnscope.watch.taps.events import BotListening
from turnscope.watch.taps.livekit_console import CONSOLE


@dataclass(frozen=True)
class Found:
    # None for LiveKit's console.
    destination: Destination | None
    announcement: str


@dataclass(frozen=True)
class Search:
    # The one that the user asked for.
    protocol: str | None
    # Makes a destination of an address, its protocol and its sample rate, with the user's other flags.
    dial: Callable[[str, str, int | None], Destination]
    has_flags: bool = False

    def __post_init__(self) -> None:
        if self.protocol not in (None, CONSOLE, *PROTOCOLS):
            raise InputError(
                f"There is no protocol {self.protocol!r}. {suggest(str(self.protocol), PROTOCOLS)}"
            )

    def choose(self, heard: Sequence[BotListening]) -> Found | None:
        """None while the bot may yet start a server that takes calls. Raises InputError if it will not."""
        addresses = {address: taken for one in heard for address, taken in one.addresses.items()}
        taken = list(dict.fromkeys(protocol for some in addresses.values() for protocol in some))
        if CONSOLE in taken:
            if self.has_flags:
                raise InputError(
                    "A LiveKit agent is called in its console. Remove the flags that are for a URL."
                )
            return Found(None, "Calling it in LiveKit's console.")
        if taken and self.protocol == CONSOLE:
            raise InputError("The bot is not a LiveKit agent. Use --call auto.")
        usable = [one for one in _in_order_of_choice() if one in taken]
        protocol = self.protocol or next(iter(usable), None)
        places = [address for address, some in addresses.items() if protocol in some]
        if not places and protocol in PROTOCOLS and protocol != "webrtc":
            places = [address for address, some in addresses.items() if not some]
        if not (protocol and places):
            if taken:
                raise InputError(self._none_fits(taken, usable))
            return None
        if len(places) > 1:
            raise InputError(f"The bot takes {protocol} at {' and '.join(places)}. Give --call one of them.")
        rate = next(one.sample_rate for one in heard if places[0] in one.addresses)
        others = [] if self.protocol else usable[1:]
        choice = f" It also takes --protocol {' or '.join(others)}." if others else ""
        destination = self.dial(places[0], protocol, rate if protocol == "pipecat" else None)
        return Found(destination, f"Calling it at {places[0]}, by {protocol}.{choice}")

    def not_found(self, heard: Sequence[BotListening], ports: Sequence[int], waited_s: float) -> str:
        if self.protocol == CONSOLE:
            return "No LiveKit agent started. Check that the command runs it, or raise --start-timeout."
        if unknown := [address for one in heard for address in one.addresses]:
            return (
                f"The bot listens at {' and '.join(unknown)}, but its protocol could not be told. "
                "Add --protocol twilio or --protocol pipecat."
            )
        if ports:
            return (
                f"The bot listens on port {', '.join(map(str, ports))}, but its route could not be found. "
                f"Give its address, as in --call ws://127.0.0.1:{ports[0]}/ws, and its --protocol."
            )
        return (
            f"The bot did not listen for a call in {waited_s:g} s. If it is slow, raise --start-timeout. "
            "If it is in a container, give --call its URL. If it joins a room itself, leave out --call."
        )

    def _none_fits(self, taken: Sequence[str], usable: Sequence[str]) -> str:
        takes = f"The bot takes calls by {' and '.join(taken)}"
        if usable:
            return f"{takes}, and not by {self.protocol}. Remove --protocol."
        return (
            f"{takes}, and Turnscope calls by {', '.join(PROTOCOLS)}. On Pipecat's runner, "
            'add "webrtc" to transport_params, install pipecat-ai[webrtc], and leave out -t.'
        )


def _in_order_of_choice() -> list[str]:
    """WebRTC is what Pipecat's runner offers first, but it needs a package that is optional."""
    others = [one for one in PROTOCOLS if one != "webrtc"]
    return ["webrtc", *others] if has_aiortc() else [*others, "webrtc"]
