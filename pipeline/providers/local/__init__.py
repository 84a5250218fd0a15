"""Providers whose models run in this process."""
