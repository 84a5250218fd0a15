"""The clients for OpenAI's API and the servers that copy it. The pipeline and the probes share them."""
