"""Measuring someone else's bot while it runs."""
