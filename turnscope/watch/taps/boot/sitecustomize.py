"""Python runs this as it starts. It readies the taps, then runs any sitecustomize that it hides."""

import importlib
import sys
import types
from pathlib import Path

_taps = sys.modules.setdefault("_turnscope_taps", types.ModuleType("_turnscope_taps"))
_taps.__path__ = [str(Path(__file__).parents[1])]

if __name__ == "sitecustomize":
    importlib.import_module("_turnscope_taps.startup").install()
    sys.path[:] = [place for place in sys.path if Path(place) != Path(__file__).parent]
    _ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _ours)
