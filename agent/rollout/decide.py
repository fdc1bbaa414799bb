"""Which lanes a release starts, in what order, and how each gets its memory and its port. Nothing here has effects."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from agent.errors import StepFailed
from contract.catalog import Catalog
from contract.release import Manifest


@dataclass(frozen=True, kw_only=True)
class Present:
    """The instance that a lane has now."""

    port: int
    share: float  # of the card's memory; 0 unless it runs
    serving: bool  # it takes requests, and answers them
    current: bool  # it is what the release asks for


@dataclass(frozen=True, kw_only=True)
class Move:
    """How one lane is started."""

    lane: str
    beside: bool  # the present instance serves until the new one is verified
    evicts: tuple[str, ...]  # dropped lanes that must stop first, to make room


def moves(release: Manifest, present: Mapping[str, Present], stopped: Collection[str]) -> list[Move]:
    """Lanes that give memory back go first."""
    wanted = [
        lane
        for lane in release.lanes
        if lane not in stopped and not (lane in present and present[lane].serving and present[lane].current)
    ]
    wanted.sort(key=lambda lane: lane not in present or release.lanes[lane].share >= present[lane].share)
    after, found = dict(present), []
    for lane in wanted:
        found.append(move(release, lane, after))
        after = {name: each for name, each in after.items() if name not in found[-1].evicts}
        after[lane] = Present(port=0, share=release.lanes[lane].share, serving=True, current=True)
    return found


def move(release: Manifest, lane: str, present: Mapping[str, Present]) -> Move:
    service = release.lanes[lane]

    def fits(shares: Mapping[str, float]) -> bool:
        return not release.ceiling or round(sum(shares.values()) + service.share, 6) <= release.ceiling

    shares = {name: each.share for name, each in present.items() if each.share}
    of_unknown_size = service.gpu and not service.share
    if lane in present and present[lane].serving and fits(shares) and not of_unknown_size:
        return Move(lane=lane, beside=True, evicts=())
    shares.pop(lane, None)
    evicts = []
    for dropped in sorted(shares.keys() - release.lanes.keys(), key=lambda name: (-shares[name], name)):
        if not fits(shares):
            evicts.append(dropped)
            del shares[dropped]
    return Move(lane=lane, beside=False, evicts=tuple(evicts))


def port(release: Manifest, how: Move, present: Mapping[str, Present], is_free: Callable[[int], bool]) -> int:
    """A lane keeps the port that it has, unless its present instance still needs it."""
    planned = release.lanes[how.lane].port
    others = {service.port for service in release.services} - {planned}
    held = {each.port for name, each in present.items() if how.beside or name != how.lane}
    kept = [present[how.lane].port] if how.lane in present and present[how.lane].port in release.spare_ports else []
    for choice in (*kept, planned, *sorted(release.spare_ports, key=lambda spare: spare in others)):
        if choice not in held and is_free(choice):
            return choice
    raise StepFailed(f"no port is free for {how.lane}. Set lobes_lane_port to the first of a hundred free ones.")


def stranded(held: Catalog, wanted: Catalog, absent: Collection[str]) -> list[str]:
    """What has a server now, and would move only to hosts that this run could not reach."""

    def reaches(catalog: Catalog, name: str) -> bool:
        peers = catalog.routes[name].peers if name in catalog.routes else ()
        return name in catalog.lanes or any(peer.host not in absent for peer in peers)

    return [name for name in wanted.routes if reaches(held, name) and not reaches(wanted, name)]
