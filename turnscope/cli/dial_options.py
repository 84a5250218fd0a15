"""The flags that say how to reach a deployed agent."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from turnscope.cli.options import KeyVariable, pairs
from turnscope.core.errors import InputError

if TYPE_CHECKING:
    from turnscope.caller.outbound_call import Destination


@dataclass(frozen=True)
class DialFlags:
    protocol: Annotated[
        str, Option(metavar="NAME", help="twilio (Media Streams) or pipecat (its protobuf frames).")
    ] = "twilio"
    param: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="For twilio: one of the stream's custom parameters."),
    ] = None
    sample_rate: Annotated[
        int, Option(metavar="HZ", help="For pipecat: the rate that the agent listens at.")
    ] = 16_000
    api_key_env: KeyVariable = None

    def destination(self, url: str) -> "Destination":
        from turnscope.caller.outbound_call import Destination
        from turnscope.core.validation import validate
        from turnscope.pipeline.providers.keys import UNKNOWN, find_key

        if "://" not in url:
            raise InputError("The agent's address must be a WebSocket URL, such as ws://localhost:7860/ws.")
        values = {"protocol": self.protocol, "sample_rate": self.sample_rate, "api_key_env": self.api_key_env}
        destination = validate(
            Destination, values | {"base_url": url, "parameters": pairs(self.param)}, "Bad option"
        )
        find_key(destination, UNKNOWN)
        return destination
