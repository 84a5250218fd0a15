"""Finds the packages, which pyproject.toml could only list."""

from setuptools import find_packages, setup

# Users' bots often have a pipeline.py of their own, so these folders install inside `turnscope`.
NESTED = ("audio_fixtures", "instrumentation", "pipeline")

found = find_packages(include=[f"{top}*" for top in ("turnscope", *NESTED)])
setup(
    packages=sorted({f"turnscope.{name}" if name.startswith(NESTED) else name for name in found}),
    package_dir={"turnscope": "turnscope", **{f"turnscope.{top}": top for top in NESTED}},
)
