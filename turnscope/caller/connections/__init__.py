"""The ways to reach a deployed agent."""
