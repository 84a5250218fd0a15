"""Benchmarking one API at a time, by what a caller would wait for."""
