"""The whole of the settings: presets, and reading and writing them."""
