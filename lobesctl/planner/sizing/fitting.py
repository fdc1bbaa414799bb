"""Gives each lane whose model is known the most context and concurrency that its host has room for."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from lobesctl.planner.engines import adapter_of
from lobesctl.planner.engines.plain import EngineAdapter
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.registry import Card, Registry
from lobesctl.planner.sizing.facts import GIB, Need
from lobesctl.planner.sizing.room import overfull

CONCURRENCY = 2
SHORTEST = 4096  # a lane with less context than this, or than its model has, is of little use
STEP = 1024

# Few and round, so that a small change to one lane seldom restarts another.
CONTEXTS = sorted((base << shift for base in (SHORTEST, SHORTEST * 3 // 2) for shift in range(12)), reverse=True)


def fitted(lanes: Mapping[str, LanePlan], registry: Registry, card: Card) -> dict[str, LanePlan]:
    """Lanes that cannot fit are left at their smallest, for the objections to explain."""
    choices = {name: _choices(lane, adapter_of(registry.engines[lane.engine]), card) for name, lane in lanes.items()}
    while True:
        chosen = {name: replace(each[0], least_share=each[-1].share) for name, each in choices.items()}
        crowded = (lane for _, crowd in overfull(chosen.values(), card.ceiling) for lane in crowd)
        if not (yielding := [lane for lane in crowded if len(choices[lane.name]) > 1]):
            return chosen
        del choices[max(yielding, key=lambda lane: lane.share - lane.least_share).name][0]


def sized(lane: LanePlan, adapter: EngineAdapter, card: Card, context: int, concurrency: int) -> LanePlan:
    need = adapter.need(lane, context or min(SHORTEST, lane.entry.context), concurrency)
    share = share_of(need, card) if need and "gpu_memory_utilization" in lane.derived else lane.share
    served = replace_fields(lane.served, context=context)
    return replace(lane, served=served, concurrency=concurrency, need=need, share=share)


def share_of(need: Need, card: Card) -> float:
    assert card.memory_gib
    return math.ceil(need.total / GIB / card.memory_gib * 1000) / 1000


def longest_context(lane: LanePlan, adapter: EngineAdapter, card: Card, share: float) -> int:
    """With which one request fits in that share. 0 if none of any use does."""

    def takes(context: int) -> float:
        need = adapter.need(lane, context, 1)
        return share_of(need, card) if need else math.inf

    own = lane.entry.context or lane.served.context
    if takes(own) <= round(share, 6):
        return own
    shorter = range(SHORTEST, own, STEP)
    fitting = bisect_right(shorter, round(share, 6), key=takes)
    return shorter[fitting - 1] if fitting else 0


def _choices(lane: LanePlan, adapter: EngineAdapter, card: Card) -> list[LanePlan]:
    """The largest first."""
    if lane.adopted or lane.head or lane.task in ("stt", "tts"):
        return [lane]
    choices = [sized(lane, adapter, card, *each) for each in _lowered(lane, adapter)]
    if not card.memory_gib:
        return choices[:1]
    if "gpu_memory_utilization" in lane.derived:
        # Lowering that frees nothing, as where the layers keep no cache, is no choice.
        return [each for each, above in zip(choices, [None, *choices], strict=False) if _frees(each, above)]
    holding = (each for each in choices[:-1] if each.need and share_of(each.need, card) <= lane.share)
    return [next(holding, choices[-1])]


def _frees(lane: LanePlan, above: LanePlan | None) -> bool:
    return above is None or lane.share < above.share


def _lowered(lane: LanePlan, adapter: EngineAdapter) -> Iterator[tuple[int, int]]:
    """Each context and concurrency to try."""
    context, concurrency = lane.served.context, adapter.concurrency(lane) or 1
    if "concurrency" in lane.derived:
        yield context, CONCURRENCY
    yield context, concurrency
    if "context" in lane.derived:
        yield from ((shorter, concurrency) for shorter in CONTEXTS if shorter < context)
