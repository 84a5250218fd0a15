"""HTTP, WebSockets, keys and proxies, and their failures."""
