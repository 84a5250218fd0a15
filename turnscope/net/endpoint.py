"""Where a server is, and how to ask it. What may be a key is never stored."""

import re
from typing import Any
from urllib.parse import urlsplit

from pydantic import field_serializer, field_validator

from turnscope.core import secrets
from turnscope.core.json_values import check_json
from turnscope.core.validation import Strict, key

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def check_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https", "ws", "wss") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("it must be an HTTP or WebSocket URL, such as http://localhost:8080/v1.")
    if secrets.HIDDEN in url:
        raise ValueError(
            f"part of it was stored as {secrets.HIDDEN}, as it may be a key. Give the whole URL."
        )
    secrets.remember_url(url)
    return url


def check_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError("a header's name may hold only letters, digits and hyphens.")
        if value == secrets.HIDDEN:
            raise ValueError(f"{name} was stored as {secrets.HIDDEN}, as it may be a key. Give its value.")
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"{name} must be one line of ASCII text.")
        secrets.remember_header(value)
    return {name: value.strip() for name, value in headers.items()}


class Endpoint(Strict):
    """Where a service is, and how to ask it."""

    model: str | None = key(None, "The model's name.")
    base_url: str | None = key(None, "A server of your own, in place of the vendor's. It needs no key.")
    api_key_env: str | None = key(None, "The variable, in the environment or .env, that holds the key.")
    parameters: dict[str, Any] = key({}, "Added to each request, or given to a Pipecat service.")

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        return url and check_url(url)

    @field_validator("api_key_env")
    @classmethod
    def _check_variable(cls, name: str | None) -> str | None:
        if name and not name.isidentifier():
            raise ValueError("give the name of the environment variable that holds the key, not the key.")
        return name

    @field_validator("parameters")
    @classmethod
    def _check_parameters(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        try:
            check_json(parameters)
        except ValueError as error:
            raise ValueError(f"{error}.") from None
        return parameters

    @field_serializer("base_url")
    def _public_url(self, url: str | None) -> str | None:
        return url and secrets.public_url(url)

    @field_serializer("parameters")
    def _public_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return secrets.public_table(parameters)


class ApiEndpoint(Endpoint):
    """An endpoint that may sit behind a gateway with headers of its own."""

    headers: dict[str, str] = key({}, "Sent with each request. Their values are never stored.")

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        return check_headers(headers)

    @field_serializer("headers")
    def _public_headers(self, headers: dict[str, str]) -> dict[str, str]:
        return dict.fromkeys(headers, secrets.HIDDEN)
