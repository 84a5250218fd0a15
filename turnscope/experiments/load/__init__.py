"""Many whole conversations at once, on local processes or a Ray cluster."""
