"""What runs inside a watched bot: one tap for each framework, and the link that carries their events out.

These modules import only the standard library, the bot's own framework and each other, by relative names.
The bot's Python, which may be 3.10, loads them as `_turnscope_taps`. So a tap holds its own uses of its
framework's private names, and tests/bots runs each against real releases.
"""
