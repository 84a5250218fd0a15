"""Being the caller of a deployed agent, over a WebSocket."""
