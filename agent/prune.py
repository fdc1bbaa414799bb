"""Removing the images, virtualenvs and weights that lobes brought to a host and that no kept release needs."""

from __future__ import annotations

import shutil
from collections import defaultdict
from dataclasses import replace
from os.path import lexists
from pathlib import Path

from agent import weights
from agent.deployment import Deployment
from agent.rollout.apply import kept_releases
from contract.release import Manifest
from contract.stored import Json


def prune(deployment: Deployment, check: bool) -> Json:
    if (live := deployment.live()) is None:
        return {"changed": False, "msg": "nothing is deployed"}
    kept, record, runtime = kept_releases(deployment), deployment.record(), deployment.runtime(live)
    needed = {name for release in kept for name in runtime.needs(release)}
    unused = [name for name in record.made if name not in needed and runtime.identify(name)]
    unused = [name for name in unused if not name.startswith("envs/supervisor-")]  # its daemon may still run
    repositories = _unused_weights(record.fetched, kept)
    lines = [f"remove the {'virtualenv' if live.supervisor else 'image'} {name}" for name in unused]
    for repository, paths in repositories.items():
        name = repository.name.removeprefix("models--").replace("--", "/", 1)
        lines.append(f"remove {sum(path.lstat().st_size for path in paths) / 2**30:.1f} GiB of the weights of {name}")
    if check:
        return {"changed": bool(lines), "msg": "\n".join(lines) or "nothing to remove"}

    runtime.discard(unused)
    for repository, paths in repositories.items():
        _remove(repository, paths)
    made = tuple(name for name in record.made if runtime.identify(name))
    deployment.save_record(replace(record, made=made, fetched=tuple(filter(lexists, record.fetched))))
    warnings = [f"{name} stays, since something else on this host uses it." for name in unused if name in made]
    return {"changed": bool(lines), "msg": "\n".join(lines) or "nothing to remove", "warnings": warnings}


def _unused_weights(fetched: tuple[str, ...], kept: list[Manifest]) -> dict[Path, list[Path]]:
    """By the folder of their repository."""
    downloads = [(release, each) for release in kept for service in release.services for each in service.downloads]
    needed = {path for release, download in downloads for path in weights.files(release, download)}
    found = defaultdict(list)
    for path in map(Path, filter(lexists, fetched)):
        repository = next(folder for folder in path.parents if folder.parent.name == "hub" and "--" in folder.name)
        if needed.isdisjoint((path, repository)):
            found[repository].append(path)
    # The owner may since have fetched another revision, which shares files with ours.
    for repository, paths in found.items():
        theirs = {link.resolve() for link in repository.glob("snapshots/*/**/*") if link not in paths}
        paths[:] = [path for path in paths if path.is_symlink() or path.resolve() not in theirs]
    return {repository: paths for repository, paths in found.items() if paths}


def _remove(repository: Path, paths: list[Path]) -> None:
    for path in paths:
        path.unlink()
    if not any(path.is_file() for folder in ("blobs", "snapshots") for path in (repository / folder).rglob("*")):
        shutil.rmtree(repository, ignore_errors=True)
