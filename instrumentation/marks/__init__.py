"""Marks: what happened, when, and for which request. Everything that is reported derives from them."""
