"""Providers for OpenAI's API and the servers that are compatible with it. The probes use them too."""
