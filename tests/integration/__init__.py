"""The command line, real models and real programs."""
