"""The layout of lobes_dir, and writes and locks that leave nothing half done."""

from __future__ import annotations

import fcntl
import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

CATALOG = "config/catalog.json"
KEYS = "config/keys.json"
STATE = "config/state.json"
MARKS = "config/marks.json"  # only for a gateway of version 1
ENV = ".env"
HOST_ENV = "host.env"
MANIFEST = "release.json"
RELEASES = "releases"
RECORD = "releases/record.json"
LEASE = "releases/lease.json"
LEASE_GUARD = "releases/lease.lock"
SPARE_STATE = "releases/state.json"  # a copy, since nothing else tells on which port an instance runs
LANE_KEYS = "releases/lane-keys.json"  # the last key of each adopted url, for a rollback
INCOMING = "releases/incoming"  # what Ansible has sent; after unpacking, only the secrets that are not live yet
UNDO = "releases/undo"  # the secrets from before this deploy
HUB_TOKEN = "releases/incoming/hub-token"  # for the downloads alone, and gone when the deploy ends
ARCHIVE = "release.tar.gz"
DOWN = "run/down"  # present after `down`, so that a reboot starts nothing
STAGE_LOG = "logs/stage.log"

SECRETS = (KEYS, ENV)
SHARED = ("agent/", "contract/", "build/")  # the parts of a release that lie in lobes_dir itself
OURS = (
    *("docker-compose.yml", "supervisord.conf", ENV, HOST_ENV, MANIFEST, RELEASES, "keeper.pid"),
    *("agent", "build", "config", "contract", "envs", "files", "logs", "run", "voices"),
)


def write(path: Path, content: bytes, private: bool = False) -> bool:
    """Whether the file changed."""
    return write_together({path: content}, [path] if private else [])


def write_together(files: Mapping[Path, bytes], private: Collection[Path] = ()) -> bool:
    """All are on the disk before the first is put in place, so that a reader is unlikely to meet only some."""
    drafts = {path: path.with_name(f".{path.name}.new") for path, content in files.items() if read(path) != content}
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.unlink(missing_ok=True)
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600 if path in private else 0o644), "wb") as file:
                file.write(files[path])
                file.flush()
                os.fsync(file.fileno())
    except OSError:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
        raise
    for path, draft in drafts.items():
        draft.replace(path)
    return bool(drafts)


def read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


def sha256(path: Path) -> str | None:
    content = read(path)
    return None if content is None else hashlib.sha256(content).hexdigest()


@contextmanager
def flocked(path: Path, wait: bool = True) -> Iterator[None]:
    """Raises BlockingIOError if another process holds the lock and `wait` is false."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def is_flocked(path: Path) -> bool:
    try:
        with flocked(path, wait=False):
            return False
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
