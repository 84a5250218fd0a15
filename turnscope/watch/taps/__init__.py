"""What runs inside a watched bot: one file for each framework."""
