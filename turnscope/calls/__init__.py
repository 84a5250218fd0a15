"""An agent that can be called, and each way to open one."""
