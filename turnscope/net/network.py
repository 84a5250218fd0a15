"""The proxy and the certificates that the environment names, for every client alike."""

import base64
import functools
import ipaddress
import os
import ssl
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi

from turnscope.core import secrets
from turnscope.core.errors import InputError

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def is_secure(url: str) -> bool:
    return urlsplit(url).scheme in ("https", "wss")


def origin(url: str) -> tuple[bool, str | None, int]:
    """What makes two URLs the same server: TLS, host and port."""
    parts, secure = urlsplit(url), is_secure(url)
    return secure, parts.hostname, parts.port or (443 if secure else 80)


def basic_authorization(url: str) -> str | None:
    """The Authorization header for the user and password in a URL."""
    parts = urlsplit(url)
    if not parts.username:
        return None
    token = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
    secrets.remember(token)
    return f"Basic {token}"


def proxy_for(url: str) -> str | None:
    """The proxy for a URL. Loopback never has one.

    The clients' own `trust_env` would each follow other rules, and aiohttp's sends .netrc's passwords.
    """
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "::1") or str(parts.hostname).startswith("127."):
        return None
    secure, host, port = origin(url)
    scheme, named = "https" if secure else "http", getproxies()
    proxy = named.get(scheme) or named.get("all")
    if not proxy or proxy_bypass(f"{host}:{port}") or _in_ranges(str(host), named.get("no", "")):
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


def _in_ranges(host: str, no_proxy: str) -> bool:
    """urllib reads only the names in NO_PROXY, and not its address ranges."""
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False


def trusted_certificates() -> ssl.SSLContext:
    """The system's CAs, certifi's (Python on macOS has none of its own), and those of the environment.

    truststore 0.10 would read the system's again for each connection, which adds 60 ms to it on Linux.
    """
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
