"""STT, LLM and TTS at OpenAI, or at any compatible server."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from turnscope.core.audio_format import Audio
from turnscope.core.dialogue import Message, ReplyItem, Request, Token, TokenUsage
from turnscope.core.notices import notify
from turnscope.net.endpoint import ApiEndpoint
from turnscope.net.openai.address import SpeechEndpoint
from turnscope.net.openai.chat import ChatClient, is_over_limit
from turnscope.net.openai.completions import Completion
from turnscope.net.openai.realtime_speech import RealtimeSpeechClient
from turnscope.net.openai.speech import SpeechClient
from turnscope.net.openai.tool_calls import ChatHistory
from turnscope.net.openai.transcription import TranscriptionClient
from turnscope.net.stop_reasons import min_tokens_in
from turnscope.pipeline.providers.interfaces import LlmProvider, SttProvider, Transcript, TtsProvider
from turnscope.pipeline.providers.openai.official import OfficialClient
from turnscope.pipeline.service_settings import HostedLlmSettings


class OpenAIStt(TranscriptionClient, SttProvider):
    def __init__(self, endpoint: ApiEndpoint, language: str) -> None:
        super().__init__(endpoint, carrier=OfficialClient)
        self._language = language

    async def transcribe(
        self, audio: Audio, request: Request, draft: str = "", final: bool = True
    ) -> Transcript:
        return Transcript(await self.upload(audio, request, self._language))


class OpenAITts(SpeechClient, TtsProvider):
    def __init__(self, endpoint: SpeechEndpoint) -> None:
        super().__init__(endpoint, carrier=OfficialClient)


class RealtimeTts(RealtimeSpeechClient, TtsProvider):
    pass


class OpenAILlm(ChatClient, LlmProvider):
    def __init__(self, endpoint: ApiEndpoint, settings: HostedLlmSettings) -> None:
        super().__init__(endpoint, carrier=OfficialClient)
        self._settings = settings
        # Whether replies start inside a think tag that the prompt opened. None until one has shown it.
        self._opens_in_reasoning: bool | None = None
        self._history = ChatHistory()

    async def respond(self, messages: Sequence[Message], request: Request) -> AsyncGenerator[ReplyItem]:
        """With room for reasoning in the server's limit, the spoken part is held to `max_tokens` here."""
        max_spoken = request.max_tokens or self._settings.max_tokens
        room = 0 if request.max_tokens or self.own_limit else self._settings.reasoning_tokens
        completion, said, usage = Completion(max_tokens=max_spoken + room), "", None
        read_until = 0.0
        written = self._history.written(messages)
        items = self.complete(written, request, completion, True, bool(self._opens_in_reasoning))
        async with aclosing(items):
            async for item in items:
                if completion.reasoning_until is not None and not self._opens_in_reasoning:
                    self._note_untagged_reasoning(request, said)
                    said, read_until = "", 0.0
                if isinstance(item, TokenUsage):
                    usage = item
                elif room and min_tokens_in(said) >= max_spoken:
                    # A first reply may yet prove to be reasoning, so it is read on for a while, unspoken.
                    read_until = read_until or time.monotonic() + self._settings.timeout_ms / 2000
                    if self._opens_in_reasoning is not None or time.monotonic() > read_until:
                        break
                    item = Token(item.text, reasoning=True)
                elif not item.reasoning:
                    said += item.text
                yield item
        self._opens_in_reasoning = bool(self._opens_in_reasoning)
        if request.tools and completion.finish_reason:
            self._history.remember(completion.tool_calls)
            for call in completion.tool_calls.calls:
                yield call
        if is_over_limit(completion, usage, said):
            notify(
                f"{self.server.name} ignores the limit of {completion.max_tokens:,} tokens. "
                "Try it as llm.parameters.max_tokens or llm.parameters.max_completion_tokens."
            )

    def _note_untagged_reasoning(self, request: Request, said: str) -> None:
        self._opens_in_reasoning = True
        if said.strip():
            request.doubts.append(
                "The LLM's reasoning had only a closing </think>, so it was taken for the reply, "
                "and the wait is too short."
            )
        notify(
            f"{self.server.name} sends reasoning with only a closing </think>. Its later replies are held "
            "until that tag. Turn on the server's reasoning parser."
        )
