"""Living with a release of version 1, which a host is upgraded from and may roll back to."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from agent.files import CATALOG, MARKS, RELEASES, read
from contract.catalog import Catalog
from contract.release import SERVICE_FILES, Manifest, Service, recipe
from contract.state import Mark, Marks, State, in_force
from contract.stored import dump


def with_recipes(release: Manifest, root: Path) -> Manifest:
    """Its manifest has no recipes, so they are worked out from the files that it stored."""
    if release.version > 1:
        return release
    printed = (read(root / RELEASES / release.id / SERVICE_FILES[release.runtime]) or b"").decode(errors="replace")

    def completed(service: Service) -> Service:
        dockerfile = read(root / service.source / "Dockerfile") if service.source else None
        known = service.digest in printed
        return replace(service, recipe=recipe(service, printed, (dockerfile or b"").decode()) if known else "")

    return replace(release, services=tuple(map(completed, release.services)))


def is_same(lane: str, one: Manifest, other: Manifest) -> bool:
    """Between version 1 and a later one every digest differs, though the inventory asks for the same lane."""
    recipes = {release.lanes[lane].recipe if lane in release.lanes else "" for release in (one, other)}
    return 1 in (one.version, other.version) and len(recipes) == 1 and "" not in recipes


def config(root: Path, catalog: Catalog, state: State) -> dict[Path, bytes]:
    """Its gateway reads no state.json, so the state is written into the two files that it does read."""
    merged = in_force(catalog, state)
    merged = replace(merged, routes={name: route for name, route in merged.routes.items() if name in merged.roles})
    marks: dict[str, Mark] = {lane: "verifying" if mark == "asleep" else mark for lane, mark in state.marks.items()}
    return {root / MARKS: dump(Marks(lanes=marks))} | ({} if merged == catalog else {root / CATALOG: dump(merged)})
