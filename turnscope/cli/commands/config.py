"""turnscope config"""

import sys

from turnscope.cli import options


def config(stack: options.SettingsFlags) -> None:
    """Print the settings in force, as a commented TOML file."""
    from turnscope.config.writing import settings_toml
    from turnscope.judging.budgets import parse_budgets

    settings = stack.load()
    parse_budgets(settings.budget)
    # TOML is UTF-8 whatever the terminal is.
    sys.stdout.buffer.write(
        settings_toml(settings, "Turnscope settings. Use them with --config FILE.").encode()
    )
