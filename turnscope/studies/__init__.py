"""Turning measurements into decisions: budgets, comparisons, what-ifs and sweeps."""
