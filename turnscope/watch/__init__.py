"""Measuring someone else's bot while it runs."""

# About four hours of calls.
RECORD_LIMIT_MB = 1000.0
