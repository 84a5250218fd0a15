"""A stack's services, behind the protocols of the vendors that bots call."""
