"""Where an endpoint's requests go, and which credentials may go with them."""

import os
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl, unquote, urlsplit

from turnscope.core import secrets
from turnscope.core.errors import InputError
from turnscope.core.validation import key
from turnscope.net.endpoint import ApiEndpoint, check_headers
from turnscope.net.keys import AZURE, OPENAI, find_key, variable
from turnscope.net.network import basic_authorization
from turnscope.net.openai.models import COMPATIBLE_MODELS, DEFAULT_MODELS

ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
HTTP_ROUTES = ("/chat/completions", "/responses", "/audio/transcriptions", "/audio/speech")


class SpeechEndpoint(ApiEndpoint):
    voice: str | None = key(None, "The voice's name.")
    sample_rate: int | None = key(
        None, "The rate of its PCM, to ask for that and not WAV.", ge=8000, le=384_000
    )


@dataclass(frozen=True)
class Address:
    url: str
    # By lower-case name.
    headers: dict[str, str]
    # The route that the URL was given with, if any.
    route: str | None

    @property
    def at_openai(self) -> bool:
        return OPENAI.hosts(self.url)

    @property
    def at_azure(self) -> bool:
        return _is_azure_host(self.url) or _is_dated_azure(self.url)

    @property
    def dated_azure(self) -> bool:
        return _is_dated_azure(self.url)

    @property
    def beside_deployments(self) -> "Address":
        parts = urlsplit(self.url)
        path = parts.path.partition("/deployments/")[0] if self.dated_azure else parts.path
        return replace(self, url=parts._replace(path=path).geturl())

    @property
    def keys(self) -> list[str]:
        """The secrets that this server is sent, and so could quote."""
        parts = urlsplit(self.url)
        # A short value under a plain name, such as a title, may be a word of the reply.
        own = (
            value for name, value in self.headers.items() if secrets.is_secret_name(name) or len(value) >= 16
        )
        sent = [value.removeprefix("Bearer ").removeprefix("Basic ") for value in own]
        sent += [unquote(parts.password or parts.username or ""), *parts.path.split("/")]
        sent += [value for _, value in parse_qsl(parts.query)]
        return [value for value in sent if secrets.hide(value) == secrets.HIDDEN]


def base_url_of(endpoint: ApiEndpoint) -> str:
    return endpoint.base_url or OPENAI.gateway or OPENAI.url


def default_model(service: str, endpoint: ApiEndpoint) -> str | None:
    if OPENAI.hosts(base_url_of(endpoint)) or getattr(endpoint, "protocol", None) == "openai-realtime":
        return DEFAULT_MODELS.get(service)
    return COMPATIBLE_MODELS.get(service)


def address_of(endpoint: ApiEndpoint) -> Address:
    """Raises InputError if a key that it needs is missing."""
    url = base_url_of(endpoint)
    secrets.remember_url(url)
    azure_key = _is_azure_host(url) and variable(str(AZURE.key_env))
    found = find_key(endpoint.model_copy(update={"base_url": url}), AZURE if azure_key else OPENAI)
    headers = {}
    if authorization := f"Bearer {found}" if found else basic_authorization(url):
        headers["authorization"] = authorization
    if found and _is_dated_azure(url):
        headers["api-key"] = found
    ambient = _ambient_headers() if OPENAI.trusts(url) else {}
    headers |= {name.lower(): value for name, value in (ambient | endpoint.headers).items()}
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    route = next((route for route in (*HTTP_ROUTES, "/realtime") if path.endswith(route)), None)
    return Address(parts._replace(path=path.removesuffix(route or "")).geturl(), headers, route)


def custom_headers() -> dict[str, str]:
    """The official client's OPENAI_CUSTOM_HEADERS: one `Name: value` to a line."""
    lines = (line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n"))
    return {name.strip(): value.strip() for name, colon, value in lines if colon}


def _ambient_headers() -> dict[str, str]:
    account = {header: value for header, name in ACCOUNT_HEADERS.items() if (value := variable(name))}
    try:
        return check_headers(account | custom_headers())
    except ValueError as error:
        raise InputError(f"A header from OpenAI's environment variables cannot be sent: {error}") from None


def _is_azure_host(url: str) -> bool:
    return str(urlsplit(url).hostname).endswith(_AZURE_HOSTS)


def _is_dated_azure(url: str) -> bool:
    parts = urlsplit(url)
    dated = "api-version" in dict(parse_qsl(parts.query)) and "/v1" not in parts.path
    return dated or "/openai/deployments/" in parts.path
