"""Turning measurements into decisions: budgets, comparisons, what-ifs, sweeps and capacity."""
