"""One lobes_dir: its stored releases, its state, and the runtime that runs from it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NoReturn, TypeVar

from agent import version_1
from agent.errors import StepFailed
from agent.files import (
    CATALOG,
    KEYS,
    MANIFEST,
    MARKS,
    OURS,
    RECORD,
    RELEASES,
    SPARE_STATE,
    STATE,
    flocked,
    read,
    sha256,
    write,
    write_together,
)
from agent.http import loopback
from agent.runtimes.base import Runtime
from agent.runtimes.docker import Docker
from agent.runtimes.native import Native
from contract.catalog import Catalog, OnDemand
from contract.keys import Keys
from contract.release import SERVICE_FILES, Manifest, Record
from contract.state import Instance, Mark, Marks, State, in_force
from contract.stored import TooNew, Unreadable, dump, load

T = TypeVar("T")


class Deployment:
    def __init__(self, folder: str) -> None:
        self.root = Path(folder).expanduser()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Whoever starts or stops anything holds this, so a step of a deploy and a repair never overlap."""
        with flocked(self.root) if self.root.is_dir() else nullcontext():
            yield

    def is_ours(self) -> bool:
        """A folder of the owner's may have a `releases` too, so its contents decide."""
        record = read(self.root / RECORD)
        return (record is not None and (not record or b'"verified"' in record)) or bool(self.releases())

    def refuse_foreign_files(self) -> None:
        foreign = [name for name in OURS if (self.root / name).exists()]
        empty = foreign == [RELEASES] and not any((self.root / RELEASES).iterdir())
        if foreign and not empty and not self.is_ours():
            raise StepFailed(
                f"{self.root} holds {', '.join(foreign)}, which lobes did not put there. Set another lobes_dir."
            )

    def open(self, kind: type[T], name: str | Path) -> T | None:
        """None if the file is missing or damaged: a deploy writes it again."""
        content = read(self.root / name)
        try:
            return None if content is None else load(kind, content)
        except TooNew:
            raise StepFailed("a newer lobes deployed this host. Upgrade lobes on this controller.") from None
        except Unreadable:
            return None

    def runtime(self, release: Manifest) -> Runtime:
        return (
            Native(self.root, release.supervisor)
            if release.supervisor
            else Docker(self.root, release.project, release.hf_cache)
        )

    def stored(self, release: str) -> Path:
        return self.root / RELEASES / release

    def find(self, release: str) -> Manifest | None:
        manifest = self.open(Manifest, self.stored(release) / MANIFEST)
        return manifest and version_1.with_recipes(manifest, self.root)

    def release(self, release: str) -> Manifest:
        return self.find(release) or _damaged(release)

    def releases(self) -> list[Manifest]:
        found = (self.find(path.parent.name) for path in sorted(self.root.glob(f"{RELEASES}/*/{MANIFEST}")))
        return [manifest for manifest in found if manifest]

    def live(self) -> Manifest | None:
        """The release that was opened last. A rollout of it may be unfinished."""
        if opened := self.open(Manifest, MANIFEST):
            return version_1.with_recipes(opened, self.root)
        return next((self.find(release) for release in self.record().verified), None)

    def catalog(self, release: str) -> Catalog:
        return self.open(Catalog, self.stored(release) / CATALOG) or _damaged(release)

    def service_file(self, release: Manifest) -> str:
        return (self.stored(release.id) / SERVICE_FILES[release.runtime]).read_text("utf-8")

    def in_force(self) -> Catalog | None:
        """The lanes and routes that the gateway serves now."""
        if (live := self.live()) is None:
            return None
        catalog = self.open(Catalog, self.stored(live.id) / CATALOG) or self.open(Catalog, CATALOG)
        return catalog and in_force(catalog, self.state())

    def on_demand(self) -> dict[str, OnDemand]:
        """The lanes that may be asleep. One that the live release keeps on is not among them, whatever it was."""
        live, catalog = self.live(), self.in_force()
        if live is None or catalog is None:
            return {}
        kept_on = {lane for lane, service in live.lanes.items() if not service.on_demand}
        return {name: lane.on_demand for name, lane in catalog.lanes.items() if lane.on_demand and name not in kept_on}

    def record(self) -> Record:
        return self.open(Record, RECORD) or Record()

    def save_record(self, record: Record) -> None:
        write(self.root / RECORD, dump(replace(record, version=Record().version)))

    def keys(self) -> Keys:
        return self.open(Keys, KEYS) or Keys()

    def state(self) -> State:
        return self.open(State, STATE) or self.open(State, SPARE_STATE) or self._recovered()

    def save(self, state: State, keys: Keys | None = None) -> bool:
        """Give the gateway's folder this state, with the live release's catalog. Returns whether anything changed."""
        files = dict.fromkeys((self.root / STATE, self.root / SPARE_STATE), dump(state))
        files |= {self.root / KEYS: dump(keys)} if keys else {}
        if (live := self.live()) and sha256(self.stored(live.id) / CATALOG) == live.catalog_sha256:
            files[self.root / CATALOG] = (self.stored(live.id) / CATALOG).read_bytes()
            if live.version == 1:
                files |= version_1.config(self.root, self.catalog(live.id), state)
        changed = write_together(files, private=[self.root / KEYS])
        if self.root / MARKS not in files:
            (self.root / MARKS).unlink(missing_ok=True)
        return changed

    def mark(self, lane: str, mark: Mark | None) -> bool:
        state = self.state()
        return self.save(replace(state, marks=changed(state.marks, lane, mark)))

    def instance(self, release: Manifest, lane: str, name: str, port: int) -> Instance:
        entry = replace(self.catalog(release.id).lanes[lane], url=loopback(port))
        return Instance(name=name, release=release.id, digest=release.lanes[lane].digest, port=port, lane=entry)

    def is_current(self, lane: str, instance: Instance, release: Manifest) -> bool:
        """Whether an instance may stay as it is under that release."""
        if lane not in release.lanes:
            return False
        if instance.digest == release.lanes[lane].digest:
            return True
        started = self.find(instance.release)
        return started is not None and version_1.is_same(lane, started, release)

    def describing(self, lane: str, instance: Instance, live: Manifest) -> Manifest:
        """The release that an instance starts again from."""
        return live if self.is_current(lane, instance, live) else self.release(instance.release)

    def _recovered(self) -> State:
        """For a host that version 1 deployed, or that has lost its state: each lane as the service file has it."""
        marks = (self.open(Marks, MARKS) or Marks()).lanes
        if (live := self.live()) is None:
            return State(marks=marks)
        # An unfinished rollout leaves lanes of an earlier release running.
        digests = {process.digest for process in self.runtime(live).processes()}
        instances = {}
        for release in (live, *self.releases(), live):
            for lane, service in release.lanes.items():
                if service.digest in digests or (release is live and lane not in instances):
                    instances[lane] = self.instance(release, lane, service.name, service.port)
        return State(instances=instances, marks=marks)


def changed(mapping: dict[str, T], key: str, value: T | None) -> dict[str, T]:
    """A copy with that value under the key. None removes it."""
    return {name: each for name, each in {**mapping, key: value}.items() if each is not None}


def _damaged(release: str) -> NoReturn:
    raise StepFailed(f"the stored release {release} is damaged. Run `lobesctl deploy --apply`.")
