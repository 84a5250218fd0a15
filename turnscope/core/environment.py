"""The environment as the user gave it, for the programs that we start on their behalf."""

import os

_as_given: dict[str, str] = {}


def tune() -> None:
    """For a process that is all ours. It must come before NumPy's import."""
    _as_given.clear()
    _as_given.update(os.environ)
    # BLAS threads spin after each small product, and would take a core from the models.
    for variable in ("OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ.setdefault(variable, "1")


def as_given() -> dict[str, str]:
    """Without what we, or a library that we import, have set since."""
    return dict(_as_given or os.environ)
