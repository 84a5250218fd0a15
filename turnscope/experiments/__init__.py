"""Many calls that answer one question: a sweep, a versus or a load."""
