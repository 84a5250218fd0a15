"""The files that `watch` has the bot's Python run. This folder goes on its PYTHONPATH."""
