"""How audio reaches the agent and leaves it."""
