"""Pipecat's own STT, LLM and TTS services, as providers."""
