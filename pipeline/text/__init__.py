"""A reply's text on its way to the voice: where it is cut, and how it is said."""
