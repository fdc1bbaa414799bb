"""Which on-demand lanes wake, and which make room for them. Nothing here has effects.

A lane stops in two steps. It is closed, so that its new requests wait, and it is stopped once none is open.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from agent.memory import Sized, fits, in_the_way

Phase = Literal["asleep", "awake", "closed"]


@dataclass(frozen=True, kw_only=True)
class Tenant:
    """An on-demand lane."""

    share: float
    gpus: tuple[int, ...]
    phase: Phase
    busy: bool = False  # it has, or may have, an open request
    idle: float = 0  # seconds since its last one ended
    idle_timeout: float = 0  # 0 is never

    @property
    def expired(self) -> bool:
        return not self.busy and 0 < self.idle_timeout <= self.idle


@dataclass(frozen=True, kw_only=True)
class Decision:
    closed: frozenset[str]  # any other that is closed opens again
    stop: frozenset[str]
    wake: str | None  # one at a time, since an engine sizes its cache by the memory that is free


def schedule(
    ceiling: float | None, fixed: Collection[Sized], lanes: Mapping[str, Tenant], queue: Sequence[str]
) -> Decision:
    """`fixed` is what cannot be stopped, and `queue` the lanes that requests wait for, longest wait first.

    On each GPU only the first lane that does not fit makes room. A later one passes it only if that costs it nothing.
    """
    running = {name: lane for name, lane in lanes.items() if lane.phase != "asleep"}
    going = {name for name, lane in running.items() if lane.expired and name not in queue}
    closed = set(going)
    promised: dict[str, Tenant] = {}  # whose waiters come before those still to be looked at
    contested: set[int] = set()
    wake = None
    for name in (name for name in queue if name in lanes):
        lane = lanes[name]
        if name in closed or not fits(ceiling, lane, fixed):
            continue
        staying = {other: each for other, each in running.items() if other not in going} | promised
        if name in running:
            promised[name] = lane
        elif fits(ceiling, lane, [*fixed, *running.values()]) and fits(ceiling, lane, [*fixed, *staying.values()]):
            promised[name], wake = lane, wake or name
        elif contested.isdisjoint(lane.gpus):
            contested |= set(lane.gpus)
            movable = {other: each for other, each in staying.items() if other not in promised}
            # Were they opened again when another looks better, two busy lanes could take turns for ever.
            closed |= {other for other, each in movable.items() if each.phase == "closed" and contested & {*each.gpus}}
            if fits(ceiling, lane, held := [*fixed, *promised.values()]):
                going |= set(in_the_way(ceiling, lane, held, _least_needed_first(movable, queue)))
                closed |= going
                promised[name] = lane
    drained = (name for name in going if running[name].phase == "closed" and not running[name].busy)
    return Decision(closed=frozenset(closed), stop=frozenset(drained), wake=wake)


def crowded(ceiling: float | None, fixed: Collection[Sized], lanes: Mapping[str, Tenant]) -> tuple[str, ...]:
    """The lanes that cannot wake unless another stops."""
    running = [*fixed, *(lane for lane in lanes.values() if lane.phase != "asleep")]
    return tuple(name for name, lane in lanes.items() if lane.phase == "asleep" and not fits(ceiling, lane, running))


def _least_needed_first(lanes: Mapping[str, Tenant], queue: Collection[str]) -> dict[str, Tenant]:
    def need(name: str) -> tuple[bool, bool, float]:
        lane = lanes[name]
        is_open = lane.phase == "awake"
        return lane.busy or (is_open and name in queue), is_open, -lane.idle

    return {name: lanes[name] for name in sorted(lanes, key=need)}
