"""What the benchmarks share, and the peers that they measure against."""
