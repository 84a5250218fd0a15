"""OpenAI's Realtime protocol, at /v1/realtime. The stack's STT, LLM and TTS stand in for the one model."""
