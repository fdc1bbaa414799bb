"""Fetches weights into the standard Hugging Face cache, from which every engine loads them."""

import errno
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event
from typing import TypeVar

from agent.errors import StepFailed
from agent.files import flocked, is_flocked, read, write
from agent.hub_client import COMMIT, PIECE, Client, File, Interrupted, NotFound
from agent.hub_selection import select
from contract.release import Download

AT_ONCE = 4
PAUSES: tuple[float, ...] = (1, 2, 4, 8, 16)  # seconds between tries that get no further
REPORT_SECONDS = 5.0
PARTIAL = ".partial"  # not the `.incomplete` of `hf download`, which may be writing at the same time
REF = "refs/main"  # the commit that an offline engine loads

T = TypeVar("T")


def repository(cache: Path, repo: str) -> Path:
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", repo, re.ASCII):
        raise StepFailed(f"{repo!r} is not the name of a repository on the hub. Write it as owner/name.")
    return cache / "hub" / f"models--{repo.replace('/', '--')}"


def fetch(
    download: Download, cache: Path, token: str | None, report: Callable[[str], None], created: Callable[[Path], None]
) -> list[Path]:
    """Every file under `cache`, which is HF_HOME, that the download needs.

    `created` hears of each file before it is made. Both callbacks run in the caller's thread.
    """
    folder = repository(cache, download.repo)
    if download.revision and not COMMIT.fullmatch(download.revision):
        raise StepFailed(f"the revision {download.revision!r} of {download.repo} is no commit. Lock the model again.")
    client = Client(download.repo, token or _saved_token(cache))
    try:
        with _locked(folder, report):
            return _Fetch(download, folder, client, report, created).run()
    except Interrupted as error:
        remedy = "Check this host's network, proxy and HF_ENDPOINT, and run again to carry on"
        raise StepFailed(f"could not get {download.repo} from {client.endpoint}: {error}. {remedy}.") from None
    except OSError as error:
        remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Let this user write there"
        problem = f"could not store {download.repo} in {cache}: {error}"
        raise StepFailed(f"{problem}. {remedy}, or set lobes_hf_cache to another folder.") from None


@dataclass(frozen=True)
class _Fetch:
    download: Download
    folder: Path
    client: Client
    report: Callable[[str], None]
    created: Callable[[Path], None]
    stopping: Event = field(default_factory=Event)

    @property
    def ref(self) -> Path:
        return self.folder / REF

    def run(self) -> list[Path]:
        try:
            commit, files = _patiently(self._listing)
        except Interrupted as error:
            if not (cached := self._cached_selection()):
                raise
            self.report(f"{self.download.repo}: using the files in the cache, since the hub failed: {error}")
            return self._needed(cached)
        links = {self.folder / "snapshots" / commit / file.name: file for file in files}
        absent = {link: file for link, file in links.items() if _size(link) != file.size}
        blobs = {self._blob(file): file for file in absent.values()}
        self._transfer(commit, [file for blob, file in blobs.items() if _size(blob) != file.size])
        # Links come last, so that no engine finds half a model.
        for link, file in absent.items():
            self._announce(link)
            link.unlink(missing_ok=True)
            link.symlink_to(os.path.relpath(self._blob(file), link.parent))
        # A locked revision waits until its lane starts, since a lane that serves now may have to start again.
        if not (self.download.revision and self.ref.exists()):
            self._announce(self.ref)
            write(self.ref, commit.encode())
        return self._needed(list(links))

    def _listing(self) -> tuple[str, list[File]]:
        """Without a revision it stays at the commit that the cache holds, so as not to hide other lanes' files."""
        if revision := self.download.revision:
            return revision, self._selected(self._files_at(revision))
        newest = self.client.newest()
        commit = self._cached()[0] or newest
        try:
            listed = self.client.files(commit)
        except NotFound:  # its owner rewrote its history
            commit, listed = newest, self.client.files(newest)
        try:
            return commit, self._selected(listed)
        except StepFailed as failure:
            if commit == newest:
                raise
            raise StepFailed(f"{failure} Or delete {self.folder}, which holds it at an older commit.") from None

    def _files_at(self, revision: str) -> list[File]:
        try:
            return self.client.files(revision)
        except NotFound:
            self.client.newest()  # it names the cause if the whole repository is out of reach
            raise StepFailed(
                f"{self.download.repo} no longer has the locked revision {revision[:12]}. "
                "Run `lobesctl lock --upgrade`, and deploy again."
            ) from None

    def _selected(self, listed: list[File]) -> list[File]:
        files = {file.name: file for file in listed}
        return [files[name] for name in select(self.download, files)]

    def _cached(self) -> tuple[str | None, dict[str, Path]]:
        """The commit that the engine will load from the cache, and its files by name."""
        commit = self.download.revision or (read(self.ref) or b"").decode(errors="replace").strip()
        snapshot = self.folder / "snapshots" / commit
        paths = snapshot.rglob("*") if COMMIT.fullmatch(commit) else ()
        links = {str(path.relative_to(snapshot)): path for path in paths if path.is_file()}
        return commit if links else None, links

    def _cached_selection(self) -> list[Path]:
        """Serves a host without a way to the hub, whose owner filled the cache."""
        links = self._cached()[1]
        if not any(path.suffix in (PARTIAL, ".incomplete") for path in self.folder.glob("blobs/*")):
            with suppress(StepFailed):
                return [links[name] for name in select(self.download, links)]
        return []

    def _needed(self, links: list[Path]) -> list[Path]:
        blobs = [Path(os.path.normpath(link.parent / link.readlink())) for link in links if link.is_symlink()]
        return list(dict.fromkeys([*blobs, *links, self.ref]))

    def _blob(self, file: File, suffix: str = "") -> Path:
        return self.folder / "blobs" / (file.digest + suffix)

    def _announce(self, path: Path) -> None:
        if not os.path.lexists(path):
            self.created(path)
        path.parent.mkdir(parents=True, exist_ok=True)

    def _arrived(self, file: File) -> int:
        return _size(self._blob(file, PARTIAL)) or _size(self._blob(file)) or 0

    def _transfer(self, commit: str, files: list[File]) -> None:
        total, free = sum(file.size for file in files), shutil.disk_usage(self.folder.parent).free
        if (lacking := total - sum(map(self._arrived, files))) > free:
            raise OSError(errno.ENOSPC, f"it needs {_amount(lacking)} more, and {_amount(free)} is free")
        for file in files:
            self._announce(self._blob(file, PARTIAL))
            self._announce(self._blob(file))
        with ThreadPoolExecutor(AT_ONCE) as pool:
            try:
                pending = {
                    pool.submit(_patiently, partial(self._receive, commit, file), partial(self._arrived, file))
                    for file in files
                }
                while pending:
                    done, pending = wait(pending, REPORT_SECONDS, FIRST_EXCEPTION)
                    for transfer in done:
                        transfer.result()
                    self.report(f"{self.download.repo}: {_amount(sum(map(self._arrived, files)))} of {_amount(total)}")
            finally:
                self.stopping.set()

    def _receive(self, commit: str, file: File) -> None:
        if self.stopping.is_set():
            return
        draft = self._blob(file, PARTIAL)
        with draft.open("ab") as written:
            for piece in self.client.content(commit, file, written.tell()) if written.tell() < file.size else ():
                written.write(piece)
                if self.stopping.is_set():
                    return
            if written.tell() < file.size:
                raise Interrupted(f"{file.name} broke off")
            written.flush()
            os.fsync(written.fileno())
        if not _intact(draft, file):
            draft.unlink()
            raise Interrupted(f"{file.name} arrived damaged")
        draft.replace(self._blob(file))


def _patiently(attempt: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
    """Tries for as long as each few tries get further than any before."""
    pauses, furthest = iter(PAUSES), progress()
    while True:
        try:
            return attempt()
        except Interrupted:
            if progress() > furthest:
                pauses, furthest = iter(PAUSES), progress()
            if (pause := next(pauses, None)) is None:
                raise
            time.sleep(pause)


@contextmanager
def _locked(folder: Path, report: Callable[[str], None]) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The folder itself is the lock, since a container may have left every other place to root.
    if is_flocked(folder.parent):
        report(f"waiting for another download into {folder.parent}")
    with flocked(folder.parent):
        yield


def _saved_token(cache: Path) -> str | None:
    """From the environment, or from where `hf auth login` put it."""
    if token := os.environ.get("HF_TOKEN", "").strip():
        return token
    home = os.environ.get("HF_HOME") or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    for path in (os.environ.get("HF_TOKEN_PATH") or f"{home}/token", cache / "token"):
        with suppress(OSError):
            return Path(path).expanduser().read_text(errors="replace").strip()
    return None


def _intact(path: Path, file: File) -> bool:
    digest = hashlib.sha256() if len(file.digest) == 64 else hashlib.sha1(b"blob %d\0" % file.size)
    with path.open("rb") as content:
        while piece := content.read(PIECE):
            digest.update(piece)
    return digest.hexdigest() == file.digest


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return None


def _amount(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
