"""Results go to stdout and notices to stderr. Neither console reads markup, so users' text stays text."""

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(line: str | Text = "", style: str | None = None) -> None:
    """A line of the result, which is never broken, so that it can be copied or piped."""
    out.print(line, style=style, soft_wrap=True)


def notice(message: str) -> None:
    err.print(message, style="yellow", soft_wrap=True)


def say_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def table(*headers: str) -> Table:
    """A table without borders, whose cells fold where they would be cut."""
    plain = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        plain.add_column(header, overflow="fold")
    return plain
