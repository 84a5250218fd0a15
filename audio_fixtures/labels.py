"""Audacity label files: start, end and text, between tabs, in seconds."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from turnscope.core.errors import InputError
from turnscope.core.notices import notify
from turnscope.core.text_files import read_text

# What `turnscope label` writes where it has no words. It is no transcript.
PLACEHOLDER = "speech"
_PASSED_OVER = re.compile(r"\s*(#|\\(\s|$))")
_SECONDS = re.compile(r"[-+]?(\d{1,6}([.,]\d*)?|[.,]\d+)([eE]-\d+|[eE]\+?0+\d)?", re.ASCII)
# Two rows that have lost the line break between them.
_HIDDEN_ROW = re.compile(r"[.,]\d+\t\d+[.,]\d")
_QUOTED_CELL = re.compile(r'"([^"]|"")*"')
_ROW = re.compile(r'^[-+\\]?\d.*\t|\d"?\t|\t"?\d|^"?\d+([.,]\d+)?"?[;,]"?\d+[.,]\d+"?([;,]|$)')
# What a spreadsheet writes for a cell that it could not work out or fit. It looks like a comment.
_SPREADSHEET_ERROR = re.compile(r'\s*"?(#(N/A|[A-Z][A-Z/0_]{2,11}[!?])"?([\t;, ]|\s*$)|#{3,}"?\t"?(\d|#))')


@dataclass(frozen=True)
class Label:
    start_s: float
    end_s: float
    text: str = ""


def label_file(audio: Path) -> Path | None:
    """The file of the same name with .txt, if there is one."""
    beside = (audio.parent / f"{audio.stem}{suffix}" for suffix in (".txt", ".TXT"))
    return next((path for path in beside if path.is_file()), None)


def labels_for(audio: Path) -> list[Label]:
    return read_labels(path) if (path := label_file(audio)) else []


def read_labels(path: Path) -> list[Label]:
    """The labels in time order. A file with none at all, such as a transcript, gives an empty list."""
    labels: list[Label] = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        # Audacity puts a label's frequency range on a second line, after a backslash.
        spoiled = _SPREADSHEET_ERROR.match(line)
        if not line.strip() or (_PASSED_OVER.match(line) and not spoiled):
            continue
        label = _parse(line)
        if label is None:
            # A heading or a transcript is passed over. A row that was meant as a label is not.
            if labels or spoiled or _ROW.search(line):
                raise InputError(
                    f"{path}, line {number}: {line[:60]!r} is not a label. "
                    "Write start, end and text with tabs between them, in seconds."
                )
        elif label.start_s < 0 or label.end_s < label.start_s:
            raise InputError(f"{path}, line {number}: a label must start at 0 or later, and end after that.")
        else:
            labels.append(label)
    regions = [label for label in labels if label.end_s > label.start_s]
    if labels and not regions:
        raise InputError(f"{path} holds only point labels. Label each stretch of speech as a region.")
    if points := [label.start_s for label in labels if label.end_s == label.start_s]:
        notify(f"{path}: point labels mark no speech, and are passed over. The first is at {points[0]:g} s.")
    return sorted(regions, key=lambda label: label.start_s)


def format_labels(labels: Iterable[Label]) -> str:
    return "".join(
        f"{label.start_s:.6f}\t{label.end_s:.6f}\t{label.text or PLACEHOLDER}\n" for label in labels
    )


def _parse(line: str) -> Label | None:
    # Without tabs or decimals it is more likely a transcript of digits.
    if "\t" not in line and not re.search(r"[.,]\d", " ".join(line.split()[:2])):
        return None
    fields = re.split(r"\t+", line.strip(), maxsplit=2) if line.count("\t") > 1 else line.split(None, 2)
    times = [field.strip().strip('"') for field in fields[:2]]
    text = fields[2].strip() if len(fields) > 2 else ""
    if _QUOTED_CELL.fullmatch(text):
        text = text[1:-1].replace('""', '"')
    if len(times) < 2 or not all(map(_SECONDS.fullmatch, times)) or _HIDDEN_ROW.search(text):
        return None
    start, end = (float(time.replace(",", ".")) for time in times)
    return Label(start, end, "" if text == PLACEHOLDER else text)
