"""Stand-ins, real programs and helpers that the tests and benchmarks share."""
