"""Who has the floor, when a turn is over, and what the conversation remembers."""
