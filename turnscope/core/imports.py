"""Importing a class or function that the user names."""

import importlib
import sys
from pathlib import Path
from typing import Any


def import_named(path: str, from_working_folder: bool = True) -> Any:
    """What `package.module:name` or `package.module.name` stands for. It raises whatever the module does."""
    module, _, name = path.replace(":", ".").rpartition(".")
    if from_working_folder and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return getattr(importlib.import_module(module), name)
