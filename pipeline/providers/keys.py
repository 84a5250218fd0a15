"""Finding an API key."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from dotenv import dotenv_values

from turnscope.core import secrets
from turnscope.core.errors import InputError
from turnscope.pipeline.service_settings import Endpoint


@dataclass(frozen=True)
class Vendor:
    url: str
    key_env: str | None

    def hosts(self, endpoint: Endpoint) -> bool:
        """Subdomains count, as vendors serve regions from them."""
        domain = ".".join(str(urlsplit(self.url).hostname).split(".")[-2:])
        return not endpoint.base_url or f".{urlsplit(endpoint.base_url).hostname}".endswith(f".{domain}")


OPENAI = Vendor("https://api.openai.com/v1", "OPENAI_API_KEY")
DEEPGRAM = Vendor("wss://api.deepgram.com", "DEEPGRAM_API_KEY")
UNKNOWN = Vendor("", None)


def find_key(endpoint: Endpoint, vendor: Vendor) -> str | None:
    """A vendor's key goes to another server only if `api_key_env` names it."""
    name = endpoint.api_key_env or (vendor.key_env if vendor.hosts(endpoint) else None)
    if name is None:
        return None
    key = (os.environ.get(name) or dotenv_values(".env", encoding="utf-8-sig").get(name) or "").strip()
    if not key:
        shown = name if name.isupper() else "the variable that api_key_env names"
        raise InputError(
            f"No API key: set {shown} in the environment or in .env, or give a base_url of your own."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in {name} holds characters that no key has. Copy it again.")
    secrets.remember(key)
    return key
