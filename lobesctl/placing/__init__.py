"""Chooses hosts, GPUs and contexts for lanes. It is pure, and the planner has the last word on what it proposes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from lobesctl.errors import Refusal
from lobesctl.placing.options import Options, Variables, changed
from lobesctl.placing.search import Found, GaveUp, Room, Wish, arrange
from lobesctl.planner import Plan, plan
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.registry import Registry

LaneChanges = dict[str, dict[str, Any]]  # for a host's `lobes_lanes`. None removes a field.

SHOWN = 3  # hosts whose refusal is quoted


class Placement(Struct, frozen=True, kw_only=True):
    lanes: tuple[str, ...]
    changes: dict[str, LaneChanges]  # by host
    before: Plan
    after: Plan

    @property
    def guessed(self) -> dict[str, list[str]]:
        """The lanes of each changed host whose share will change, and may no longer fit, once they are locked."""
        found: dict[str, list[str]] = {}
        for name in self.changes:
            for lane in self.after.hosts[name].offered.values():
                if lane.follows_lock and not (lane.facts or lane.given.gpu_memory_utilization):
                    found.setdefault(name, []).append(lane.name)
        return found


def place(
    inventory: Mapping[str, Variables],
    registry: Registry,
    models: Mapping[str, str],
    replicas: int | None = None,
    among: Collection[str] | None = None,
) -> Placement:
    """`models` is by lane. No other lane leaves its GPUs, and no host outside `among` changes. Raises `Refusal`."""
    before = plan(inventory, registry)
    hosts = {name: host for name, host in before.hosts.items() if among is None or name in among}
    spellings = {lane.lower(): lane for host in before.hosts.values() for lane in host.lanes} | registry.names
    wanted = {spellings.setdefault(typed.lower(), typed): model for typed, model in models.items()}
    if len(wanted) < len(models):
        raise Refusal([f"{', '.join(models)} name one lane twice. Give each once, and use --replicas for copies."])

    options = Options(inventory, hosts, registry)
    wishes = [options.wish(lane, model, replicas) for lane, model in wanted.items()]
    found = _found(wishes, {name: options.room(name, wanted) for name in hosts}, options)
    changes = {name: _with_contexts(options, name, lanes) for name, lanes in _changes(found, wanted, options).items()}
    try:
        after = plan({**inventory, **{name: changed(inventory[name], changes[name]) for name in changes}}, registry)
    except Refusal as refusal:
        raise Refusal(["there is room, but the inventory would then be refused:", *refusal.problems]) from None
    return Placement(lanes=tuple(wanted), changes=changes, before=before, after=after)


def _found(wishes: Sequence[Wish], rooms: Mapping[str, Room], options: Options) -> Found:
    if homeless := [problem for wish in wishes for problem in _homeless(wish, rooms, options)]:
        raise Refusal(homeless)
    lanes, remedy = ", ".join(wish.lane for wish in wishes), "Place fewer at once, or make some on_demand."
    try:
        if found := arrange(wishes, rooms):
            return found
    except GaveUp:
        raise Refusal([f"a long search found no room for all of {lanes}, though there may be some. {remedy}"]) from None
    raise Refusal([f"each of {lanes} fits alone, but they do not fit together. {remedy}"])


def _homeless(wish: Wish, rooms: Mapping[str, Room], options: Options) -> Iterator[str]:
    """Why the lane cannot be placed even alone, if it cannot."""
    unfit = [host for host, room in rooms.items() if not wish.fits(host, room)]
    if (fitting := len(rooms) - len(unfit)) >= wish.copies:
        return
    yield (
        f"{wish.lane} fits on {fitting} of the hosts, and {wish.copies} should run it. Lower --replicas, or make room."
        if fitting
        else f"no host has room for {wish.lane}. Switch a lane off, or choose a smaller model or quantization."
    )
    for host in sorted(unfit, key=lambda host: -sum(rooms[host].free_gib))[:SHOWN]:
        if needs := wish.needs.get(host):
            width, room = max(needs), rooms[host]
            each = f" on each of {width} GPUs" if width > 1 else ""
            free = " and ".join(f"{gib:.1f}" for gib in room.free_gib)
            yield f"{host}: it needs {needs[width].least * room.memory_gib:.1f} GiB{each}, and {free} GiB can be had."
        else:
            yield f"{host}: {options.refusals[wish.lane, host]}"


def _changes(found: Found, models: Mapping[str, str], options: Options) -> dict[str, LaneChanges]:
    changes: dict[str, LaneChanges] = {name: {} for name in options.hosts}
    for name, host in options.hosts.items():
        # Switching it off, unlike deleting it, keeps what its owner wrote.
        deployed = (lane for lane in models if lane in host.lanes and not host.lanes[lane].adopted)
        changes[name] = {options.key(name, lane): {"enabled": False} for lane in deployed}
    for lane, spot in found:
        running, key = options.hosts[spot.host].lanes.get(lane), options.key(spot.host, lane)
        if spot.stays and running and running.source == models[lane]:
            del changes[spot.host][key]
        else:
            changes[spot.host][key] = options.fields(spot.host, lane, models[lane], spot.gpus)
    return {name: lanes for name, lanes in changes.items() if lanes}


def _with_contexts(options: Options, name: str, lanes: LaneChanges) -> LaneChanges:
    """States what the new lanes get, so that they give way and not those that run, if that is room enough."""
    running = {options.key(name, lane.name): lane for lane in options.hosts[name].offered.values()}
    workers = [lane for lane in options.hosts[name].lanes.values() if lane.head]
    as_they_are = {
        key: {"context": lane.served.context, "concurrency": lane.concurrency}
        for key, lane in running.items()
        if key not in lanes and lane.least_share < lane.share
    }
    for attempt in (lanes | as_they_are, lanes):
        if not isinstance(host := options.planned(name, attempt, workers), str):
            new = {options.key(name, lane.name): lane for lane in host.lanes.values()}
            return {key: fields | _sizes(new.get(key)) for key, fields in lanes.items()}
    return lanes


def _sizes(lane: LanePlan | None) -> dict[str, int]:
    if lane is None or not lane.served.context:
        return {}
    sizes = {} if lane.given.context else {"context": lane.served.context}
    return sizes | ({"concurrency": lane.concurrency} if "concurrency" in lane.lowered else {})
