"""Finding an API key, and keeping it out of what a server says."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from dotenv import dotenv_values

from turnscope.core import secrets
from turnscope.core.errors import InputError
from turnscope.core.text_files import read_text
from turnscope.core.unicode import well_formed
from turnscope.net.endpoint import Endpoint
from turnscope.net.network import origin

# Anything shorter is a placeholder such as "none", and may well be a word of the reply.
_MIN_KEY_LENGTH = 8


@dataclass(frozen=True)
class Vendor:
    url: str
    key_env: str | None
    # The variable that may name a gateway to use in the vendor's place.
    url_env: str | None = None

    def hosts(self, url: str | None) -> bool:
        """Subdomains count, as vendors serve regions from them."""
        domain = ".".join(str(urlsplit(self.url).hostname).split(".")[-2:])
        return not url or f".{urlsplit(url).hostname}".endswith(f".{domain}")

    @property
    def gateway(self) -> str | None:
        if not (self.url_env and (url := variable(self.url_env))):
            return None
        try:
            return Endpoint(base_url=url).base_url
        except ValueError:
            raise InputError(
                f"{self.url_env} is not a URL such as http://localhost:8080/v1. Mend or unset it."
            ) from None

    def trusts(self, url: str | None) -> bool:
        """Whether the vendor's own credentials may go to `url`."""
        if not url or self.hosts(url):
            return True
        return (gateway := self.gateway) is not None and origin(gateway) == origin(url)


OPENAI = Vendor("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL")
AZURE = Vendor("https://openai.azure.com", "AZURE_OPENAI_API_KEY")
DEEPGRAM = Vendor("wss://api.deepgram.com", "DEEPGRAM_API_KEY")
UNKNOWN = Vendor("", None)


def variable(name: str) -> str:
    """A variable of the environment, or else of .env."""
    value = os.environ.get(name)
    if not value and Path(".env").exists() and not Path(".env").is_dir():
        value = dotenv_values(stream=io.StringIO(read_text(Path(".env")))).get(name)
    return (value or "").strip()


def find_key(endpoint: Endpoint, vendor: Vendor) -> str | None:
    """A vendor's key goes to another server only if `api_key_env` or the vendor's URL variable says so."""
    url = endpoint.base_url or vendor.gateway
    name = endpoint.api_key_env or (vendor.key_env if vendor.trusts(url) else None)
    if name is None:
        return None
    if not (key := variable(name)):
        if not (endpoint.api_key_env or vendor.hosts(url)):
            return None
        shown = name if name.isupper() else "the variable that api_key_env names"
        raise InputError(
            f"No API key: set {shown} in the environment or in .env, or give a base_url of your own."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in {name} holds characters that no key has. Copy it again.")
    secrets.remember(key)
    return key


class KeyFilter:
    """Hides keys in a text that comes in pieces.

    No piece is held back, as that would change its time, so a split key's first 7 characters may pass.
    """

    def __init__(self, keys: Iterable[str | None]) -> None:
        self._keys = [key for key in keys if key and len(key) >= _MIN_KEY_LENGTH]
        self._before = ""

    def feed(self, piece: str) -> str:
        piece = well_formed(piece)
        if not self._keys:
            return piece
        text, new = self._before + piece, len(self._before)
        self._before = text[-max(map(len, self._keys)) :]
        shown, done = "", new
        for start, end in sorted(span for key in self._keys for span in _spans(key, text)):
            if end > done:
                begun = start + _MIN_KEY_LENGTH <= new
                shown, done = shown + text[done:start] + ("" if begun else secrets.HIDDEN), end
        return shown + text[done:]


def _spans(key: str, text: str) -> Iterable[tuple[int, int]]:
    """Where `text` holds the key, or ends in the middle of it."""
    start = -1
    while (start := text.find(key[:_MIN_KEY_LENGTH], start + 1)) >= 0:
        if key.startswith(found := text[start : start + len(key)]):
            yield start, start + len(found)
