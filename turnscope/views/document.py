"""A result as blocks, from which the terminal, the page and Markdown are all drawn, so that they agree."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from turnscope.core.errors import InputError
from turnscope.results.manifest import write_whole
from turnscope.views.html import charts
from turnscope.views.text import plain

_STYLES = {"plain": "", "quiet": "dim", "strong": "bold", "caveat": "yellow"}


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Literal["plain", "quiet", "strong", "caveat"] = "plain"


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    # The columns that hold words. The rest hold figures.
    words: Sequence[int] = (0,)
    # For each row, where its first cell leads on a page.
    links: Sequence[str] = ()


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Paragraph | Table | charts.Plot | charts.Ranges]
    # Too long for a terminal.
    page_only: bool = False


@dataclass(frozen=True)
class Document:
    title: str
    verdict: str
    sections: Sequence[Section]
    caveats: Sequence[str] = field(default_factory=list)


def templates() -> Environment:
    folder = Path(__file__).with_name("html") / "templates"
    return Environment(loader=FileSystemLoader(folder), autoescape=True, undefined=StrictUndefined)


def show(document: Document, console: Console) -> None:
    for section in document.sections:
        show_section(section, console)
    console.print(Text(plain(document.verdict), "bold"))
    for caveat in document.caveats:
        console.print(Text(plain(caveat), "yellow"))


def show_section(section: Section, console: Console) -> None:
    blocks = [block for block in section.blocks if isinstance(block, Paragraph | Table)]
    if section.page_only or not blocks:
        return
    console.print(Text(plain(section.title), "bold"))
    for block in blocks:
        if isinstance(block, Paragraph):
            console.print(Text(plain(block.text), _STYLES[block.tone]))
            continue
        table = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1), header_style="dim"
        )
        for index, name in enumerate(block.columns):
            words = index in block.words
            table.add_column(Text(plain(name)), justify="left" if words else "right", overflow="fold")
        for row in block.rows:
            table.add_row(*(Text(plain(cell)) for cell in row))
        console.print(table)
    console.print()


def write_page(document: Document, path: Path) -> None:
    page = templates().get_template("document.html").render(document=document, draw=charts.draw)
    write_file(path, page)


def write_file(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, text)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Free some space, or choose another place."
        ) from error


def markdown(document: Document) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*\[\]<>|&#~!@]|(?<!\w)_|_(?!\w))", r"\\\1", plain(text))

    def row(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(escaped, cells))} |"

    parts = [f"## {escaped(document.title)}", f"**{escaped(document.verdict)}**"]
    for section in document.sections:
        for block in section.blocks:
            if isinstance(block, Paragraph):
                parts.append(escaped(block.text))
            elif isinstance(block, Table):
                rule = "|".join(
                    "---" if index in block.words else "--:" for index in range(len(block.columns))
                )
                parts.append("\n".join([row(block.columns), f"|{rule}|", *map(row, block.rows)]))
    return "\n\n".join([*parts, *(f"> {escaped(caveat)}" for caveat in document.caveats)]) + "\n"
