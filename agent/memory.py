"""What fits under the ceiling. A lane has its share of each of its GPUs, and each GPU has the ceiling to itself."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Protocol


class Sized(Protocol):
    @property
    def share(self) -> float: ...

    @property
    def gpus(self) -> tuple[int, ...]: ...


def fits(ceiling: float | None, lane: Sized, beside: Collection[Sized]) -> bool:
    return not _overfull(ceiling, lane, beside)


def in_the_way(ceiling: float | None, lane: Sized, fixed: Collection[Sized], others: Mapping[str, Sized]) -> list[str]:
    """Which of `others` must stop for the lane to fit. The first is the first to go, and none goes for nothing."""
    staying, going = list(fixed), []
    for name, other in reversed(list(others.items())):
        if other.share and _overfull(ceiling, lane, [*staying, other]) & set(other.gpus):
            going.append(name)
        else:
            staying.append(other)
    return going[::-1]


def _overfull(ceiling: float | None, lane: Sized, beside: Collection[Sized]) -> set[int]:
    def used(gpu: int) -> float:
        return round(lane.share + sum(each.share for each in beside if gpu in each.gpus), 6)

    return {gpu for gpu in lane.gpus if ceiling and used(gpu) > ceiling}
