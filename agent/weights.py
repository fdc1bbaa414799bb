"""The weights of a release in the Hugging Face cache, and the account of which files lobes brought."""

from __future__ import annotations

import hashlib
import os
import threading
from dataclasses import replace
from pathlib import Path

from agent import hub
from agent.deployment import Deployment
from agent.files import STAGE_LOG, read, write
from contract.release import Download, Manifest, Service

RECEIPTS = ".lobes-*"


def are_here(release: Manifest, download: Download) -> bool:
    return receipt(release, download).exists() and all(path.exists() for path in files(release, download))


def lacking_gib(release: Manifest, service: Service) -> float:
    """For preflight. Another revision of weights that are here seldom adds much, and a fetch checks the disk itself."""
    download = service.downloads[0]
    folder = receipt(release, download).parent
    # Each quantization has files of its own.
    moved = download.revision and download.quant is None and any(folder.glob(RECEIPTS))
    return 0 if moved or are_here(release, replace(download, revision=None)) else service.weights_gib


def files(release: Manifest, download: Download) -> list[Path]:
    """Those that a finished download needs. A receipt of version 1 is empty, and stands for the whole repository."""
    path = receipt(release, download)
    return [path.parent / name for name in (read(path) or b"").decode().splitlines()] or [path.parent]


def receipt(release: Manifest, download: Download) -> Path:
    """It lies with the weights, so it goes when they are deleted."""
    asked = [download.repo, *(f"--include={pattern}" for pattern in download.files)]
    asked += [] if download.quant is None else [f"--quant={download.quant}"]
    asked += [f"--revision={download.revision}"] if download.revision else []
    name = RECEIPTS.replace("*", hashlib.sha256(repr(asked).encode()).hexdigest()[:12])
    return hub.repository(_cache(release), download.repo) / name


def fetch(deployment: Deployment, release: Manifest, download: Download, token: str | None) -> None:
    cache, accounting = _cache(release), threading.Lock()
    repository = hub.repository(cache, download.repo)
    nearest = next(folder for folder in (repository, *repository.parents) if folder.exists())
    folders = [folder for folder, _, _ in os.walk(repository) if ".no_exist" not in folder] or [str(nearest)]
    if not all(os.access(folder, os.W_OK) for folder in folders):
        deployment.runtime(release).claim(release, cache, repository)

    def created(path: Path) -> None:
        with accounting:
            record = deployment.record()
            deployment.save_record(replace(record, fetched=tuple(dict.fromkeys([*record.fetched, str(path)]))))

    with (deployment.root / STAGE_LOG).open("w") as log:
        needed = hub.fetch(download, cache, token, lambda line: print(line, file=log, flush=True), created)
    write(receipt(release, download), "".join(f"{path.relative_to(repository)}\n" for path in needed).encode())


def make_current(release: Manifest, service: Service) -> None:
    """Have an engine that starts now find the commits that were fetched for it. Not every engine can be told one."""
    for download in service.downloads:
        repository = hub.repository(_cache(release), download.repo)
        snapshots = repository / "snapshots"
        if link := next((path for path in files(release, download) if snapshots in path.parents), None):
            write(repository / hub.REF, link.relative_to(snapshots).parts[0].encode())


def _cache(release: Manifest) -> Path:
    return Path(release.hf_cache).expanduser()
