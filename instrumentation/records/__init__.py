"""From marks to records. No clock, no I/O and no Pipecat."""
