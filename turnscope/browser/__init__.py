"""`live --web`: the page on loopback through which a browser takes the call."""
