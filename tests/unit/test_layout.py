"""Rules of the layout that import-linter cannot see."""

import ast
from collections import Counter

from tests.support.running import ROOT

SOURCES = [
    path
    for top in ("audio_fixtures", "instrumentation", "pipeline", "turnscope")
    for path in (ROOT / top).rglob("*.py")
]


def test_no_folder_holds_too_many_modules_to_take_in():
    counts = Counter(
        path.parent for path in SOURCES if not path.name.startswith("__") and path.parent.name != "commands"
    )
    assert {str(folder): count for folder, count in counts.items() if count > 16} == {}


def test_no_two_classes_share_a_name():
    nodes = (node for path in SOURCES for node in ast.parse(path.read_text()).body)
    counts = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []
