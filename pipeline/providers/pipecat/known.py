"""Which Pipecat service each vendor's name stands for."""

from dataclasses import dataclass

from turnscope.net.keys import DEEPGRAM, Vendor


@dataclass(frozen=True)
class Known:
    # Under pipecat.services. Its first part names the extra that it needs.
    path: str
    vendor: Vendor
    # Added to a base_url that is only a host.
    route: str = ""


ANTHROPIC = Vendor("https://api.anthropic.com", "ANTHROPIC_API_KEY")
_ASSEMBLYAI = Vendor("wss://streaming.assemblyai.com", "ASSEMBLYAI_API_KEY")
_ELEVENLABS = Vendor("wss://api.elevenlabs.io", "ELEVENLABS_API_KEY")
_CARTESIA = Vendor("wss://api.cartesia.ai", "CARTESIA_API_KEY")

KNOWN = {
    "stt": {
        "deepgram": Known("deepgram.stt.DeepgramSTTService", DEEPGRAM),
        "deepgram-flux": Known("deepgram.flux.stt.DeepgramFluxSTTService", DEEPGRAM, "/v2/listen"),
        "assemblyai": Known("assemblyai.stt.AssemblyAISTTService", _ASSEMBLYAI, "/v3/ws"),
    },
    "llm": {"anthropic": Known("anthropic.llm.AnthropicLLMService", ANTHROPIC)},
    "tts": {
        "elevenlabs": Known("elevenlabs.tts.ElevenLabsTTSService", _ELEVENLABS),
        "cartesia": Known("cartesia.tts.CartesiaTTSService", _CARTESIA, "/tts/websocket"),
    },
}
