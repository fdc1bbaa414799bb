"""A lane's context and its share of memory: what is stated, or else its engine's defaults."""

from collections.abc import Sequence
from typing import TypeVar

from msgspec import Struct

from lobesctl.planner.engines.plain import PROCESS_GIB
from lobesctl.planner.registry import Budget, Card, Engine, ModelEntry, Slot
from lobesctl.planner.settings import LaneSettings

T = TypeVar("T")


class Size(Struct, frozen=True, kw_only=True):
    context: int
    share: float = 0
    budgeted: bool = False  # the share is a choice, and not what the engine takes anyway
    guessed: tuple[str, ...] = ()


def size(
    slot: Slot, given: LaneSettings, entry: ModelEntry, budgets: Sequence[Budget], engine: Engine, card: Card
) -> Size:
    def within_the_model(context: int | None) -> int:
        return 0 if slot.speech else given.context or min(context or 0, entry.context or context or 0)

    context = first(*(budget.context for budget in budgets), slot.context)
    if given.url:
        return Size(context=within_the_model(first(context, entry.context)))

    budgeted = card.device == "gpu" and bool(engine.shares)
    stated = first(
        given.gpu_memory_utilization,
        entry.gpu_memory_utilization,
        *(budget.gpu_memory_utilization for budget in budgets),
        slot.gpu_memory_utilization,
    )
    share = stated if budgeted else _unbudgeted(slot, given, entry, engine, card)
    no_share = budgeted and not share
    # A model's whole context seldom fits in a share that was not chosen for it.
    context = context if no_share else first(context, entry.context)
    no_context = not (slot.speech or given.context or context)
    return Size(
        context=within_the_model(context or engine.contexts.get(slot.task)),
        share=engine.shares.get(slot.task, 0) if no_share else share or 0,
        budgeted=budgeted,
        guessed=("context",) * no_context + ("gpu_memory_utilization",) * no_share,
    )


def _unbudgeted(slot: Slot, given: LaneSettings, entry: ModelEntry, engine: Engine, card: Card) -> float:
    """The share of a lane whose engine takes what it takes."""
    if not card.memory_gib:
        return 0
    if card.device == "gpu" or not card.ceiling:
        return engine.memory_gib / card.memory_gib
    if entry.weights_gib:  # a CPU computes in twice the precision that weights are stored in
        return given.gpu_memory_utilization or (2 * entry.weights_gib + PROCESS_GIB) / card.memory_gib
    return given.gpu_memory_utilization or engine.shares.get(slot.task) or PROCESS_GIB / card.memory_gib


def first(*values: T | None) -> T | None:
    return next((value for value in values if value is not None), None)
