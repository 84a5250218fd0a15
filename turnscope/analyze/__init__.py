"""Measuring calls that were recorded elsewhere. No pipeline runs."""
