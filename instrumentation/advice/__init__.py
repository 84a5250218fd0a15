"""What each change to an agent would save, worked out from a run's own records. No clock and no I/O."""
