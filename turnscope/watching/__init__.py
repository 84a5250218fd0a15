"""Measuring someone else's Pipecat bot from inside its process."""
