"""The two ways in which `watch` runs a bot, and showing its calls."""
