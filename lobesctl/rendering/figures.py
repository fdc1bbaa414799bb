"""The planner's estimates of a lane's memory, for a deploy to show beside what its engine reports."""

from contract.release import Figure
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.registry import Engine
from lobesctl.planner.sizing.facts import GIB


def figures(lane: LanePlan, engine: Engine) -> tuple[Figure, ...]:
    """Weights and cache are those of one GPU, and the total is that of all."""
    need = lane.need
    sizes = {"weights": need.weights, "cache": need.cache, "total": need.total * lane.parallel} if need else {}
    return tuple(
        Figure(name=name, patterns=patterns, estimate_gib=round(sizes[name] / GIB, 2) if sizes else None)
        for name, patterns in engine.reports.items()
    )
