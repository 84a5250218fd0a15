"""Statistics over records: percentiles, intervals, word errors and the tool's own health."""
