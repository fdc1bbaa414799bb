"""One lobes_dir: its stored releases, its live files, and the processes that run from it."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from agent import http
from agent.docker import Docker
from agent.files import CATALOG, KEYS, MANIFEST, MARKS, RECORD, RELEASES, STAGED, Json, read_json, write_json
from agent.native import Native
from agent.runtime import Process, Runtime
from contract.release import GATEWAY, Manifest, Service
from contract.stored import convert


@dataclass
class Record:
    """`releases/record.json`."""

    version: int = 1
    verified: list[str] = field(default_factory=list)  # the last two releases that were rolled out whole, newest first
    images: dict[str, dict[str, str]] = field(default_factory=dict)  # for each of them, the id behind each name
    made: list[str] = field(default_factory=list)  # the images and virtualenvs that lobes brought to this host


class Deployment:
    def __init__(self, folder: str) -> None:
        self.root = Path(folder).expanduser()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """A step waits for a boot, or for the step that an interrupted deploy left running."""
        if not self.root.is_dir():
            yield
            return
        folder = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def runtime(self, release: Manifest) -> Runtime:
        return Native(self.root, release.supervisor) if release.supervisor else Docker(self.root, release.project)

    def stored(self, release: str) -> Path:
        return self.root / RELEASES / release

    def release(self, release: str) -> Manifest:
        return convert(Manifest, read_json(self.stored(release) / MANIFEST))

    def releases(self) -> list[Manifest]:
        return [self.release(path.parent.name) for path in sorted(self.root.glob(f"{RELEASES}/*/{MANIFEST}"))]

    def live(self) -> Manifest | None:
        """The release that was opened last. A rollout of it may be unfinished."""
        stored = read_json(self.root / MANIFEST)
        return convert(Manifest, stored) if stored else None

    def record(self) -> Record:
        return Record(**read_json(self.root / RECORD))

    def save(self, record: Record) -> bool:
        return write_json(self.root / RECORD, asdict(record))

    def catalog(self) -> Json:
        return read_json(self.root / CATALOG)

    def keys(self) -> Json:
        return read_json(self.root / KEYS)

    def staged_keys(self) -> Json:
        return read_json(self.root / STAGED / KEYS) or self.keys()

    def marks(self) -> dict[str, str]:
        return dict(read_json(self.root / MARKS).get("lanes", {}))

    def mark(self, lane: str, mark: str | None) -> bool:
        before = self.marks()
        marks = {name: value for name, value in {**before, lane: mark}.items() if value}
        return marks != before and write_json(self.root / MARKS, {"version": 1, "lanes": marks})

    def lanes(self, release: Manifest) -> dict[str, Process]:
        return {process.lane: process for process in self.runtime(release).processes() if process.lane != GATEWAY}

    def service(self, process: Process) -> Service | None:
        """What a process was started as, by whichever release."""
        services = (service for release in self.releases() for service in release.services)
        return next((service for service in services if service.digest == process.digest), None)

    def share(self, process: Process) -> float:
        service = self.service(process)
        return service.share if service else 0


def serves(process: Process | None, service: Service) -> bool:
    """Whether the process is that very service, and healthy."""
    return process is not None and process.running and process.digest == service.digest and http.healthy(service.port)
