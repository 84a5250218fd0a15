"""Providers for OpenAI's API and the servers that are compatible with it."""
