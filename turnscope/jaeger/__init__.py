"""A Jaeger of our own: getting it, running it on loopback, and feeding it from run folders."""
