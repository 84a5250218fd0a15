"""Getting models, and converting them without torch."""
