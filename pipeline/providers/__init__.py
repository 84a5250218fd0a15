"""The STT, LLM and TTS services that the processors can use."""
