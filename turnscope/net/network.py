"""The proxy and the certificates that the environment names, for every client alike."""

import functools
import os
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import certifi
from requests.utils import get_environ_proxies, select_proxy

from turnscope.core import secrets
from turnscope.core.errors import InputError

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def is_secure(url: str) -> bool:
    return urlsplit(url).scheme in ("https", "wss")


def origin(url: str) -> tuple[bool, str | None, int]:
    """What makes two URLs the same server: TLS, host and port."""
    parts, secure = urlsplit(url), is_secure(url)
    return secure, parts.hostname, parts.port or (443 if secure else 80)


def proxy_for(url: str) -> str | None:
    """The proxy for a URL. Loopback never has one.

    The clients' own `trust_env` would each follow other rules, and aiohttp's sends .netrc's passwords.
    """
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "::1") or str(parts.hostname).startswith("127."):
        return None
    scheme, port = ("https", 443) if is_secure(url) else ("http", 80)
    host = parts.netloc.rpartition("@")[2]
    server = f"{scheme}://{host}" if parts.port else f"{scheme}://{host}:{port}"
    if not (proxy := select_proxy(server, get_environ_proxies(server))):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        found = urlsplit(proxy)
        usable = found.scheme in ("http", "https") and found.hostname and found.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError(
            f"The environment's proxy for {parts.hostname} is not an HTTP proxy's URL. "
            f"Name one in {scheme.upper()}_PROXY, or add the host to NO_PROXY."
        )
    secrets.remember_url(proxy)
    return proxy


def trusted_certificates() -> ssl.SSLContext:
    """The system's CAs, certifi's (Python on macOS has none of its own), and those of the environment."""
    return _context(tuple((name, path) for name in _CA_VARIABLES if (path := os.environ.get(name))))


@functools.cache
def _context(own: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    for name, path in own:
        try:
            if Path(path).is_dir():
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(path)
        except OSError as error:
            raise InputError(
                f"{name} names {path}, from which no certificate can be read. Mend or unset it."
            ) from error
    return context
