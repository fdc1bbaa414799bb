"""Whether lanes fit on a host. Each GPU has its own ceiling, and lanes on demand take turns."""

from collections.abc import Collection, Iterable, Iterator

from lobesctl.planner.lanes import LanePlan


def total(lanes: Iterable[LanePlan]) -> float:
    return round(sum(lane.share for lane in lanes), 6)


def crowds(lanes: Collection[LanePlan]) -> Iterator[tuple[int, list[LanePlan]]]:
    """Each set of lanes that must fit on a GPU at once: those always on, and with them each one on demand."""
    for gpu in sorted({gpu for lane in lanes for gpu in lane.gpus}):
        here = [lane for lane in lanes if lane.share and gpu in lane.gpus]
        always = [lane for lane in here if not lane.given.on_demand]
        yield gpu, always
        yield from ((gpu, [*always, lane]) for lane in here if lane.given.on_demand)


def overfull(lanes: Collection[LanePlan], ceiling: float | None) -> Iterator[tuple[int, list[LanePlan]]]:
    """Where the lanes that are always on are too much already, those on demand are not blamed."""
    hopeless = set()
    for gpu, crowd in crowds(lanes):
        if ceiling and total(crowd) > ceiling and gpu not in hopeless:
            if not crowd[-1].given.on_demand:
                hopeless.add(gpu)
            yield gpu, crowd
