"""The releases that a host keeps, and how one differs from another."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from msgspec import Struct

from agent.rollout import changes
from contract.catalog import Catalog
from contract.release import GATEWAY


class Kept(Struct, frozen=True, kw_only=True):
    id: str
    staged_at: float
    live_since: float | None
    verified: bool
    digests: dict[str, str]  # of its services, by lane
    catalog: Catalog


def rolled_back_at(releases: Sequence[Kept], wanted: str) -> str | None:
    """When the host returned from the release that the inventory describes, or a later one, to an earlier one."""
    live = next((each for each in releases if each.live_since), None)
    if live and live.id != wanted and any(each.verified and each.staged_at > live.staged_at for each in releases):
        return moment(live.live_since or 0)
    return None


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def differences(live: Kept, catalog: Catalog, digests: Mapping[str, str]) -> Iterator[str]:
    """What would change if the host went from its live release to another."""
    before, told = live.catalog, dict(changes.of_models(live.catalog, catalog))
    yield from (f"{name}: {change}" for name, change in told.items())
    yield from (f"add {name}" for name in catalog.lanes if name not in before.lanes)
    yield from (f"drop {name}" for name in before.lanes if name not in catalog.lanes)
    for name, digest in digests.items():
        if name not in told and live.digests.get(name, digest) != digest:
            yield "another gateway" if name == GATEWAY else f"{name}: other settings"
    if before.routes != catalog.routes:
        yield "other routes"
    if before.settings != catalog.settings:
        yield "other lobes_gateway settings"
