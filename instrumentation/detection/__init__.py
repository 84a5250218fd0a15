"""From audio to events: speech edges, the caller's turns and the agent's replies."""
