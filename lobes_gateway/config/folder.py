"""The config folder: loaded whole, or not at all."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from lobes_contract import serialization
from lobes_contract.access import overruled, unguarded
from lobes_contract.catalog import Catalog
from lobes_contract.keys import LEARNED, Keys, Learned, session_mark
from lobes_contract.state import State, in_force
from lobes_gateway.config.callers import callers_by_key
from lobes_gateway.config.listings import LISTINGS, Listings
from lobes_gateway.config.table import Table
from lobes_gateway.errors import Fatal

T = TypeVar("T")
POSITIVE = ("max_body_mb", "max_buffered_mb", "connect_timeout", "read_timeout", "probe_interval")


class Config:
    """One consistent load of the folder."""

    def __init__(
        self, files: dict[str, bytes], learned: Learned, bound: tuple[str, ...], listings: Listings | None = None
    ) -> None:
        """Check and index the files. `bound` has the addresses in use, which a later catalog cannot change."""
        rendered = _decode(files, "catalog.json", Catalog)
        self.state = _decode(files, "state.json", State) if "state.json" in files else State()
        keys = self.keys = _decode(files, "keys.json", Keys)
        learned = self.learned = learned.about(keys)
        self.catalog = overruled(in_force(rendered, self.state), keys, learned.departed)
        self.loopback_only = bool(unguarded(bound or self.catalog.listen, keys))
        self.revoked = frozenset((*keys.revoked, *learned.revoked))
        self.marks = self.state.marks
        self.settings = self.catalog.settings
        _check(self.catalog, keys)
        try:
            self.table = Table(self.catalog, keys, self.marks, listings)
        except ValueError as fault:
            raise Fatal(f"catalog.json has a bad lane url: {fault}. Render or deploy it again.") from None
        self.callers = callers_by_key(keys, self.table, learned.revoked)
        self.session_marks = dict.fromkeys(map(session_mark, keys.own))  # the newest first
        self.shared = sum(not (each.limits and each.limits.metrics_only) for each in self.callers.values()) > 1
        self.files = files
        self.digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


class Folder:
    """The last good config of a folder, and why a later one was refused."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.error: str | None = None
        self._paths = {name: path / name for name in ("catalog.json", "keys.json", "state.json")}
        self._files = self._read()
        learned = Learned()
        with suppress(OSError, serialization.Unreadable):  # peers will tell it again
            learned = serialization.load(Learned, (path.parent / LEARNED).read_bytes())
        self.listings = Listings()
        with suppress(OSError, serialization.Unreadable):  # the servers will list them again
            self.listings = serialization.load(Listings, (path.parent / LISTINGS).read_bytes())
        self.config = Config(self._files, learned, (), self.listings)
        self._bound = self.config.catalog.listen

    def refresh(self) -> bool:
        """Load the files if they changed, and return whether there is a new config."""
        try:
            files = self._read()
            if files == self._files:
                return False
            self._files = files
            self.config, self.error = Config(files, self.config.learned, self._bound, self.listings), None
        except Fatal as fault:
            self.error = str(fault)
        return self.error is None

    def learn(self, learned: Learned) -> None:
        """Apply what peers have reported, even while the folder holds a config that is refused."""
        self.config = Config(self.config.files, learned, self._bound, self.listings)

    def relist(self, listings: Listings) -> None:
        self.listings = listings
        self.learn(self.config.learned)

    def _read(self) -> dict[str, bytes]:
        files = {}
        for name, path in self._paths.items():
            try:
                files[name] = path.read_bytes()
            except FileNotFoundError:
                continue
            except OSError as fault:
                self._files = {}
                raise Fatal(f"Cannot read {path}: {fault.strerror}.") from None
        return files


def _decode(files: dict[str, bytes], name: str, kind: type[T]) -> T:
    if name not in files:
        raise Fatal(f"The config folder has no {name}. Give HOST/config of `lobesctl render --out DIR`, or deploy.")
    try:
        return serialization.load(kind, files[name])
    except serialization.Unreadable as fault:
        raise Fatal(f"{name} is not valid: {fault}. Render or deploy it again.") from None


def _check(catalog: Catalog, keys: Keys) -> None:
    for name in POSITIVE:
        if getattr(catalog.settings, name) <= 0:
            raise Fatal(f"catalog.json: lobes_gateway.{name} must be above 0.")
    if strays := [name for name, route in catalog.routes.items() if not route.peers]:
        raise Fatal(f"catalog.json: the route {strays[0]!r} needs a peer. Render or deploy it again.")
    exposed = unguarded(catalog.listen, keys)
    if exposed and not keys.open_on:
        raise Fatal(
            f"keys.json has no key, so anyone who can dial {', '.join(exposed)} could enter. "
            "Render or deploy it again, with `lobes_auth: false` if that is meant."
        )
    every = (*keys.accepted, *keys.peers.values(), *keys.lanes.values())
    if not all(key and key == key.strip() and key.isprintable() for key in every):
        raise Fatal("keys.json: a key is empty, or has a line break or outer spaces. Fix it in the inventory.")
