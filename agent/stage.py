"""Step 1: bring a release's files, images and weights to the host. Nothing that serves is touched."""

from __future__ import annotations

import hashlib
import shutil
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.files import ENV, KEYS, MANIFEST, RELEASES, STAGED, Json, write
from contract.release import Manifest, Service

ARCHIVE = "run/release.tar.gz"
GPU_IMAGE_GIB = 25


@dataclass(frozen=True)
class Missing:
    gib: float  # a rough size, for preflight
    fetch: Callable[[], None]


def unpack(deployment: Deployment, release: str) -> Json:
    root = deployment.root
    for folder in (RELEASES, "config", "logs", "voices", "files"):
        (root / folder).mkdir(exist_ok=True)
    shutil.rmtree(root / STAGED, ignore_errors=True)
    with tarfile.open(root / ARCHIVE) as archive:
        # The manifest goes last: a stored release that has one is whole.
        for entry in sorted(archive, key=lambda entry: entry.name == MANIFEST):
            content = archive.extractfile(entry)
            assert content
            if entry.name in (KEYS, ENV):
                write(root / STAGED / entry.name, content.read(), private=True)
            else:
                shared = entry.name.startswith(("build/", "agent/", "contract/"))
                write((root if shared else deployment.stored(release)) / entry.name, content.read())
    (root / ARCHIVE).unlink()
    manifest = deployment.release(release)
    Path(manifest.hf_cache).expanduser().mkdir(parents=True, exist_ok=True)
    return {"changed": True, "missing": list(missing(deployment, manifest))}


def fetch(deployment: Deployment, release: str, item: str) -> Json:
    wanted = missing(deployment, deployment.release(release)).get(item)
    try:
        if wanted:
            wanted.fetch()
    except StepFailed as failure:
        raise StepFailed(f"could not get {item}. Mend the cause and run again to carry on. Here is {failure}") from None
    return {"changed": wanted is not None}


def missing(deployment: Deployment, release: Manifest) -> dict[str, Missing]:
    """What the host lacks, in the order to get it, by a name for the operator."""
    runtime, found = deployment.runtime(release), {}
    sizes = {release.supervisor: 0.1} if release.supervisor else {}
    sizes |= {s.runs_in: GPU_IMAGE_GIB if s.share else 2 if s.downloads else 0.3 for s in release.services}
    for runs_in, gib in sizes.items():
        if not runtime.identify(runs_in):
            name = f"the {'virtualenv' if release.supervisor else 'image'} {runs_in}"
            found[name] = Missing(gib, partial(_make, deployment, release, runs_in))
    for service in release.lanes.values():
        for index, each in enumerate(service.downloads):
            arguments = [each.repo, *(f"--include={pattern}" for pattern in each.files)]
            if not _receipt(release, arguments).exists():
                download = partial(_download, deployment, release, service, arguments)
                found[f"the weights of {arguments[0]}"] = Missing(0 if index else service.weights_gib, download)
    return found


def _make(deployment: Deployment, release: Manifest, runs_in: str) -> None:
    record = deployment.record()
    record.made = sorted({*record.made, *deployment.runtime(release).make(release, runs_in)})
    deployment.save(record)


def _download(deployment: Deployment, release: Manifest, service: Service, arguments: list[str]) -> None:
    deployment.runtime(release).download(service, arguments, Path(release.hf_cache).expanduser())
    write(_receipt(release, arguments), b"")


def _receipt(release: Manifest, arguments: list[str]) -> Path:
    """It lies with the weights, so it goes when they are deleted."""
    repository = Path(release.hf_cache).expanduser() / "hub" / f"models--{arguments[0].replace('/', '--')}"
    return repository / f".lobes-{hashlib.sha256(repr(arguments).encode()).hexdigest()[:12]}"
