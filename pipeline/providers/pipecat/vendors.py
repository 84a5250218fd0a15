"""Building any Pipecat service from our settings."""

import dataclasses
import inspect
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import aiohttp
from pipecat.services.llm_service import LLMService
from pipecat.services.stt_service import STTService
from pipecat.services.tts_service import TTSService

from turnscope.core import compat
from turnscope.core.errors import InputError, suggest
from turnscope.core.imports import import_named
from turnscope.core.notices import notify
from turnscope.core.secrets import brief, keys_in
from turnscope.net.keys import OPENAI, UNKNOWN, Vendor, find_key
from turnscope.net.openai.models import end_of
from turnscope.pipeline.providers.pipecat.known import ANTHROPIC, KNOWN
from turnscope.pipeline.providers.pipecat.options import service_options
from turnscope.pipeline.service_settings import HostedSettings

_BASES: dict[str, type] = {"stt": STTService, "llm": LLMService, "tts": TTSService}
_URL_ARGUMENTS = ("base_url", "url", "api_endpoint_base_url")


class ServiceFactory:
    """Making one checks all that can be checked without a connection."""

    def __init__(self, settings: HostedSettings) -> None:
        self.settings = settings
        self._service = service = settings.service
        self._known = KNOWN[service].get(settings.provider)
        self._class = self._import()
        self.key = find_key(settings, self._vendor())
        # All that the service is sent, and so could quote.
        self.keys = [self.key, *keys_in(settings.parameters)]
        self._arguments = _arguments_of(self._class)
        own = getattr(self._class, "Settings", None)
        self._fields = {field.name for field in dataclasses.fields(own)} if own else set()
        self._options = service_options(settings, self._class)
        self._check()

    def build(self, closing: AsyncExitStack) -> Any:
        settings, given = self.settings, self._options
        fields = {name: value for name, value in given.items() if name in self._fields}
        arguments = {name: value for name, value in given.items() if name in self._arguments - self._fields}
        if self._fields:
            arguments["settings"] = self._class.Settings(**fields)
        if "api_key" in self._arguments:
            arguments.setdefault("api_key", self.key or "none")
        if "aiohttp_session" in self._arguments:
            arguments["aiohttp_session"] = session = aiohttp.ClientSession()
            closing.push_async_callback(session.close)
        if self._vendor() is OPENAI and "base_url" in self._arguments:
            # The official client would otherwise choose the URL, and it does not read .env.
            arguments.setdefault("base_url", OPENAI.gateway or OPENAI.url)
        if settings.provider == "anthropic":
            arguments["client"] = self._anthropic_client(arguments["api_key"])
        elif settings.base_url:
            arguments[next(name for name in _URL_ARGUMENTS if name in self._arguments)] = self._url()
        if self._known and self._service == "tts":
            # By default Pipecat takes 3 s without audio for the end of the speech.
            arguments.setdefault("stop_frame_timeout_s", settings.timeout_ms / 1000 + 1)
        service = self._class(**arguments)
        compat.stop_reconnecting(service)
        if settings.provider == "anthropic":
            compat.on_stream_event(service, lambda event: service.on_stream_event(event))
        at_openai = self._vendor() is OPENAI and OPENAI.hosts(settings.base_url or OPENAI.gateway)
        if at_openai and (ending := end_of(str(compat.service_model(service)))):
            notify(ending)
        # OpenAI's SDK and its kin retry unseen, and Pipecat never closes them.
        if client := compat.sdk_client(service):
            client.max_retries = 0
            closing.push_async_callback(client.close)
        return service

    def _vendor(self) -> Vendor:
        if self._known:
            return self._known.vendor
        at_openai = self._class.__module__.startswith("pipecat.services.openai.")
        elsewhere = any(name.endswith("url") or name == "api_key" for name in self.settings.parameters)
        return OPENAI if at_openai and not elsewhere else UNKNOWN

    def _anthropic_client(self, key: str) -> Any:
        from anthropic import AsyncAnthropic

        url = urlsplit(self.settings.base_url or ANTHROPIC.url)
        return AsyncAnthropic(
            api_key=key,
            base_url=url._replace(path=url.path.rstrip("/").removesuffix("/v1"), query="").geturl(),
            default_query=dict(parse_qsl(url.query)),
        )

    def _url(self) -> str:
        url = urlsplit(str(self.settings.base_url))
        if self._known is None:
            return url.geturl()
        path = url.path.rstrip("/") or self._known.route
        if self.settings.provider == "deepgram":
            path = path.removesuffix("/listen").removesuffix("/v1")
        return url._replace(scheme=url.scheme.replace("http", "ws"), path=path).geturl()

    def _import(self) -> Any:
        path = f"pipecat.services.{self._known.path}" if self._known else self.settings.provider
        module, _, name = path.replace(":", ".").rpartition(".")
        setting = f"{self._service}.provider"
        try:
            found = import_named(path, from_working_folder=not self._known)
        except Exception as error:  # Pipecat raises a bare Exception for a missing extra.
            remedy = "Check the path, and install what it needs."
            if module.startswith("pipecat.services."):
                lead = "Install it with" if self._known else "Check the path, or"
                remedy = f"{lead}: pip install 'pipecat-ai[{module.split('.')[2]}]'"
            raise InputError(
                f"{setting} {self.settings.provider} cannot be imported: {brief(error)}. {remedy}"
            ) from None
        base = _BASES[self._service]
        if not (isinstance(found, type) and issubclass(found, base)):
            raise InputError(
                f"{setting} names {name}, which is not a Pipecat {base.__name__}. Name one that is."
            )
        return found

    def _check(self) -> None:
        settings, service, name = self.settings, self._service, self._class.__name__
        known = sorted(self._fields | self._arguments)
        for parameter in settings.parameters:
            if parameter not in known:
                raise InputError(
                    f"{name} does not take {service}.parameters.{parameter}. {suggest(parameter, known)}"
                )
        if (
            settings.base_url
            and settings.provider != "anthropic"
            and self._arguments.isdisjoint(_URL_ARGUMENTS)
        ):
            raise InputError(f"{name} takes no URL. Remove {service}.base_url.")
        if self._known and service == "tts" and not getattr(settings, "voice", None):
            raise InputError(f"{settings.provider} needs a voice's ID. Add --set tts.voice=ID.")
        key = inspect.signature(self._class).parameters.get("api_key")
        if (
            key
            and key.default is key.empty
            and not (self.key or settings.base_url or "api_key" in settings.parameters)
        ):
            raise InputError(
                f"{name} needs a key. Put it in the environment, "
                f"and name its variable in {service}.api_key_env."
            )


def _arguments_of(kind: type) -> set[str]:
    """The arguments of a class's constructor, and those that it passes on to its bases."""
    names: set[str] = set()
    for base in kind.__mro__[:-1]:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names |= {one.name for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)}
            if all(one.kind is not one.VAR_KEYWORD for one in parameters):
                break
    return names
