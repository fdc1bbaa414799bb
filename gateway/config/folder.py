"""The config folder: loaded whole, or not at all."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from contract import stored
from contract.catalog import Catalog
from contract.keys import Keys, session_mark
from contract.state import Marks, State, in_force
from gateway.config.table import Table
from gateway.errors import Fatal
from gateway.usage.callers import callers_by_key

T = TypeVar("T")
POSITIVE = ("max_body_mb", "max_buffered_mb", "connect_timeout", "read_timeout", "probe_interval")


class Config:
    """One consistent load of the folder."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.state = _state(files)
        self.catalog = in_force(_decode(files, "catalog.json", Catalog), self.state)
        keys = _decode(files, "keys.json", Keys)
        self.marks = self.state.marks
        self.settings = self.catalog.settings
        _check(self.catalog, keys)
        try:
            self.table = Table(self.catalog, keys, self.marks)
        except ValueError as fault:
            raise Fatal(f"catalog.json has a bad lane url: {fault}. Render or deploy it again.") from None
        self.callers = callers_by_key(keys, self.table)
        self.session_marks = dict.fromkeys(map(session_mark, keys.own))  # the newest first
        self.shared = sum(not (each.limits and each.limits.metrics_only) for each in self.callers.values()) > 1
        self.digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


class Folder:
    """The last good config of a folder, and why a later one was refused."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.error: str | None = None
        self._files = self._read()
        self.config = Config(self._files)

    def refresh(self) -> bool:
        """Load the files if they changed, and say whether there is a new config."""
        try:
            files = self._read()
            if files == self._files:
                return False
            self._files = files
            self.config, self.error = Config(files), None
        except Fatal as fault:
            self.error = str(fault)
        return self.error is None

    def _read(self) -> dict[str, bytes]:
        files = {}
        for name in ("catalog.json", "keys.json", "state.json", "marks.json"):
            try:
                with suppress(FileNotFoundError):
                    files[name] = (self.path / name).read_bytes()
            except OSError as fault:
                self._files = {}
                raise Fatal(f"Cannot read {self.path / name}: {fault.strerror}.") from None
        return files


def _decode(files: dict[str, bytes], name: str, kind: type[T]) -> T:
    if name not in files:
        raise Fatal(f"The config folder has no {name}. Give HOST/config of `lobesctl render --out DIR`, or deploy.")
    try:
        return stored.load(kind, files[name])
    except stored.Unreadable as fault:
        raise Fatal(f"{name} is not valid: {fault}. Render or deploy it again.") from None


def _state(files: dict[str, bytes]) -> State:
    if "state.json" in files:
        return _decode(files, "state.json", State)
    return State(marks=_decode(files, "marks.json", Marks).lanes) if "marks.json" in files else State()


def _check(catalog: Catalog, keys: Keys) -> None:
    for name in POSITIVE:
        if getattr(catalog.settings, name) <= 0:
            raise Fatal(f"catalog.json: lobes_gateway.{name} must be above 0.")
    if strays := [name for name, route in catalog.routes.items() if not route.peers]:
        raise Fatal(f"catalog.json: the route {strays[0]!r} needs a peer. Render or deploy it again.")
    every = (*keys.own, *keys.every_client.values(), *keys.peers.values(), *keys.lanes.values())
    if not all(key and key == key.strip() and key.isprintable() for key in every):
        raise Fatal("keys.json: a key is empty, or has a line break or outer spaces. Mend it in the inventory.")
