"""The Pipecat processors of the agent, from VAD to output."""
