"""The agent: a Pipecat pipeline, its turn taking, its providers and its transports."""
