"""Step 1: bring a release's files, images and weights to the host. Nothing that serves is touched."""

from __future__ import annotations

import hashlib
import shutil
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from agent import weights
from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.files import ARCHIVE, CATALOG, HUB_TOKEN, INCOMING, MANIFEST, SECRETS, SHARED, write
from agent.rollout import secrets
from contract.release import SERVICE_FILES, Manifest
from contract.stored import Json, load

GPU_IMAGE_GIB = 25


@dataclass(frozen=True, kw_only=True)
class Missing:
    weights_gib: float = 0  # rough sizes, for preflight
    environment_gib: float = 0
    fetch: Callable[[], None]


def unpack(deployment: Deployment, release: str) -> Json:
    """Store what Ansible has sent: an archive, and the files that it rendered. For a rollback, only secrets come."""
    root, incoming = deployment.root, deployment.root / INCOMING
    for folder in ("config", "logs", "run", "voices", "files"):
        (root / folder).mkdir(exist_ok=True)
    shutil.rmtree(root / "run/staged", ignore_errors=True)  # version 1 kept secrets there, in the gateway's reach
    with tarfile.open(incoming / ARCHIVE) as archive:
        files = {entry.name: content.read() for entry in archive if (content := archive.extractfile(entry))}
    (incoming / ARCHIVE).unlink()
    write(root / HUB_TOKEN, files.pop(HUB_TOKEN), private=True)
    for name in files.keys() & SECRETS:
        write(incoming / name, files.pop(name), private=True)

    if MANIFEST in files:
        _store(deployment, release, files | _rendered(incoming, load(Manifest, files[MANIFEST])))
    secrets.remember(deployment)
    if MANIFEST not in files:
        secrets.stage_for_return(deployment, release)
    manifest = deployment.release(release)
    Path(manifest.hf_cache).expanduser().mkdir(parents=True, exist_ok=True)
    return {"changed": True, "missing": list(missing(deployment, manifest))}


def fetch(deployment: Deployment, release: str, item: str) -> Json:
    wanted = missing(deployment, deployment.release(release)).get(item)
    try:
        if wanted:
            wanted.fetch()
    except StepFailed as failure:
        raise StepFailed(f"could not get {item}: {failure}\nMend the cause and run again to carry on.") from None
    return {"changed": wanted is not None}


def missing(deployment: Deployment, release: Manifest) -> dict[str, Missing]:
    """What the host lacks, in the order to get it, by a name for the operator."""
    runtime, found = deployment.runtime(release), {}
    sizes = {release.supervisor: 0.1} if release.supervisor else {}
    sizes |= {s.runs_in: GPU_IMAGE_GIB if s.gpu else 2 if s.downloads else 0.3 for s in release.services if s.runs_in}
    for runs_in, gib in sizes.items():
        if not runtime.identify(runs_in):
            name = f"the {'virtualenv' if release.supervisor else 'image'} {runs_in}"
            found[name] = Missing(environment_gib=gib, fetch=partial(_make, deployment, release, runs_in))
    for service in release.lanes.values():
        for index, download in enumerate(service.downloads):
            if not weights.are_here(release, download):
                fetch = partial(weights.fetch, deployment, release, download, secrets.hub_token(deployment))
                name = f"the weights of {download.repo}" + (f":{download.quant}" if download.quant else "")
                name += f" ({', '.join(download.files)})" if name in found and download.files else ""
                found[name] = Missing(weights_gib=0 if index else weights.lacking_gib(release, service), fetch=fetch)
    return found


def place(deployment: Deployment, release: str, name: str) -> Path:
    """Where a file of a release is stored."""
    return (deployment.root if name.startswith(SHARED) else deployment.stored(release)) / name


def _rendered(incoming: Path, release: Manifest) -> dict[str, bytes]:
    files = {}
    for name, expected in {
        CATALOG: release.catalog_sha256,
        SERVICE_FILES[release.runtime]: release.service_file_sha256,
    }.items():
        files[name] = (incoming / Path(name).name).read_bytes()
        if hashlib.sha256(files[name]).hexdigest() != expected:
            raise StepFailed(
                f"Ansible rendered {name} otherwise than `lobesctl render` does. Check its Jinja settings."
            )
    return files


def _store(deployment: Deployment, release: str, files: dict[str, bytes]) -> None:
    # The manifest goes last: a stored release that has one is whole.
    for name in sorted(files, key=lambda name: name == MANIFEST):
        write(place(deployment, release, name), files[name])
    for package in ("agent", "contract"):
        for path in (deployment.root / package).rglob("*.*"):
            if path.is_file() and path.relative_to(deployment.root).as_posix() not in files and path.suffix != ".pyc":
                path.unlink()


def _make(deployment: Deployment, release: Manifest, runs_in: str) -> None:
    made, record = deployment.runtime(release).make(release, runs_in), deployment.record()
    deployment.save_record(replace(record, made=tuple(sorted({*record.made, *made}))))
