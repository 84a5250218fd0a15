"""How to point each kind of bot at the server."""


def directions(url: str) -> str:
    """`url` is the base URL. The frameworks insist on keys, so made-up ones are given."""
    http = url.removesuffix("/v1")
    ws = http.replace("http", "ws", 1)
    return f"""\
Set these in a bot's environment, in place of its real keys:
  export OPENAI_BASE_URL={url} LIVEKIT_INFERENCE_URL={url}
  export OPENAI_API_KEY=no-key DEEPGRAM_API_KEY=no-key CARTESIA_API_KEY=no-key
  export LIVEKIT_INFERENCE_API_KEY=no-key LIVEKIT_INFERENCE_API_SECRET=no-secret-is-needed-by-this-server
These read no variable. Without the address in the bot's code, they still call the vendor:
  Pipecat  DeepgramSTTService(base_url="{http}")
           DeepgramFluxSTTService(url="{ws}/v2/listen")
           DeepgramTTSService(base_url="{ws}")
           CartesiaTTSService(url="{ws}/tts/websocket")
           OpenAIResponsesLLMService(ws_url="{ws}/v1/responses")
           OpenAIRealtimeLLMService(base_url="{ws}/v1/realtime")
  LiveKit  deepgram.STT(base_url="{url}/listen")
           cartesia.TTS(base_url="{http}")
  Others   OpenAI Realtime is at {ws}/v1/realtime"""
