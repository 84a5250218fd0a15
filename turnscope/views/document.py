"""A result as blocks, from which the terminal, the page and Markdown are all drawn, so that they agree."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, Self
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from turnscope.core.errors import InputError
from turnscope.results.manifest import REPORT, write_whole
from turnscope.views.html import charts, terms
from turnscope.views.text import plain

_STYLES = {"plain": "", "quiet": "dim", "strong": "bold", "caveat": "yellow"}


class PageLink(str):
    """Text that a page makes a link of, and that is plain text anywhere else."""

    href: str

    def __new__(cls, text: str, href: str) -> Self:
        link = super().__new__(cls, text)
        link.href = href
        return link


@dataclass(frozen=True)
class Tile:
    """One of the figures at the top of a page."""

    name: str
    value: str
    unit: str = ""
    href: str = ""


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Literal["plain", "quiet", "strong", "caveat"] = "plain"
    # It holds only our own words, so a page may explain the terms among them.
    has_terms: bool = False


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    # The columns that hold words. The rest hold figures.
    words: Sequence[int] = (0,)


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Paragraph | Table | charts.Plot | charts.Ranges]
    # Too long for a terminal.
    page_only: bool = False
    # On a page, it is closed until the reader opens it.
    folded: bool = False
    anchor: str = ""


@dataclass(frozen=True)
class Document:
    title: str
    verdict: str
    sections: Sequence[Section]
    caveats: Sequence[str] = field(default_factory=list)
    # good, fair or bad, or empty where nothing says what would be good.
    grade: str = ""
    # What to do about it. A page begins with it, and the terminal and Markdown end with it.
    advice: Section | None = None
    tiles: Sequence[Tile] = ()
    # What failed, which comes before all else.
    troubles: Sequence[Section] = ()


def page_address(folder: Path, page_folder: Path) -> str:
    """A run's page, as one in `page_folder` links to it. The link outlives a move of both."""
    try:
        return quote(Path(os.path.relpath(folder.resolve() / REPORT, page_folder.resolve())).as_posix())
    except ValueError:  # They are on two of Windows' drives.
        return (folder.resolve() / REPORT).as_uri()


@cache
def templates() -> Environment:
    folder = Path(__file__).with_name("html") / "templates"
    environment = Environment(loader=FileSystemLoader(folder), autoescape=True, undefined=StrictUndefined)
    # Jinja sorts keys by default, and the stages' order is their meaning.
    environment.policies["json.dumps_kwargs"] = {}
    environment.globals |= {"draw": charts.draw, "terms": terms.TERMS}
    environment.filters |= {"explained": terms.explained, "term_id": terms.term_id}
    environment.tests["starred"] = lambda text: text.endswith("*")
    return environment


def show(document: Document, console: Console) -> None:
    for section in (*document.sections, *document.troubles):
        show_section(section, console)
    console.print(Text(plain(document.verdict), "bold"))
    for caveat in document.caveats:
        console.print(Text(plain(caveat), "yellow"))
    console.print()
    if document.advice:
        show_section(document.advice, console)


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
    write_file(path, templates().get_template("page.html").render(document=document))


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

    def blocks(section: Section) -> Iterator[str]:
        for block in section.blocks:
            if isinstance(block, Paragraph):
                yield escaped(block.text)
            elif isinstance(block, Table):
                rule = "|".join("---" if n in block.words else "--:" for n in range(len(block.columns)))
                yield "\n".join([row(block.columns), f"|{rule}|", *map(row, block.rows)])

    parts = [f"## {escaped(document.title)}", f"**{escaped(document.verdict)}**"]
    parts += [part for section in (*document.troubles, *document.sections) for part in blocks(section)]
    parts += [f"> {escaped(caveat)}" for caveat in document.caveats]
    if document.advice and document.advice.blocks:
        parts += [f"### {escaped(document.advice.title)}", *blocks(document.advice)]
    return "\n\n".join(parts) + "\n"
