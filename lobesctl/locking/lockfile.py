"""`lobes.lock`: the facts of each model, by the name that the inventory gives it."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from agent import files
from lobesctl.errors import Failure
from lobesctl.planner.sizing.facts import Facts

NAME = "lobes.lock"
VERSION = 1


class _Versioned(Struct):
    version: int


class _Lock(_Versioned):
    models: dict[str, Facts]


def beside(inventory: Path) -> Path:
    """Ansible takes every file of an inventory's folder for hosts, unless its name starts with a dot."""
    if inventory.is_dir():
        return inventory / f".{NAME}"
    hidden = inventory.with_name(f".{NAME}")
    return hidden if hidden.exists() else inventory.with_name(NAME)


def read(path: Path) -> dict[str, Facts]:
    if (content := files.read(path)) is None:
        return {}
    content = content.removeprefix(b"\xef\xbb\xbf")
    try:
        if (version := msgspec.json.decode(content, type=_Versioned).version) > VERSION:
            raise Failure(f"{path} has version {version}, and this lobes knows {VERSION}. Upgrade lobes.")
        return msgspec.json.decode(content, type=_Lock).models
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Failure(f"{path} is unreadable ({error}). Restore it, or delete it and run `lobesctl lock`.") from None


def update(path: Path, models: Mapping[str, Facts]) -> None:
    """Other entries stay, since another inventory in the folder may need them."""
    try:
        with files.flocked(path.parent):
            lock = _Lock(VERSION, dict(sorted((read(path) | dict(models)).items())))
            files.write(path.resolve(), msgspec.json.format(msgspec.json.encode(lock)) + b"\n")
    except OSError as error:
        raise Failure(f"{path} cannot be written: {error.strerror}.") from None
