"""The files of a model, wherever they are."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from lobesctl.errors import Failure


class Unreachable(Failure):
    """The hub does not answer, so no other model can be read from it either."""


class NotHere(Failure):
    """A path that may well exist on its host."""


@dataclass(frozen=True, kw_only=True)
class Files:
    name: str
    revision: str | None
    sizes: dict[str, int]
    open: Callable[[str], AbstractContextManager[BinaryIO]]


def as_word(value: object) -> str:
    """A name from a stranger's file, fit to be stored and printed."""
    return re.sub(r"[^\w.+ -]", "_", str(value)[:64], flags=re.ASCII)


def in_folder(folder: Path) -> Files:
    sizes = {path.name: path.stat().st_size for path in sorted(folder.iterdir()) if path.is_file()}
    return Files(name=str(folder), revision=None, sizes=sizes, open=lambda name: (folder / name).open("rb"))
