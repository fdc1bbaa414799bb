"""Whether lanes fit on a host. Each GPU has its own ceiling, and lanes on demand take turns."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial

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


def peak(lanes: Collection[LanePlan], gpu: int) -> float:
    """The most that a GPU must hold at once."""
    return max((total(crowd) for index, crowd in crowds(lanes) if index == gpu), default=0)


def fit_at_once(lanes: Collection[LanePlan], ceiling: float | None, awake: list[LanePlan]) -> bool:
    """Whether these lanes on demand have room beside those that are always on."""
    running = [*(lane for lane in lanes if not lane.given.on_demand), *awake]
    gpus = {gpu for lane in awake for gpu in lane.gpus}
    return not ceiling or all(total(each for each in running if gpu in each.gpus) <= ceiling for gpu in gpus)


def awake_together(lanes: Collection[LanePlan], ceiling: float | None) -> Iterator[list[LanePlan]]:
    """The sets of lanes on demand that fit at once, and leave room for no other."""
    fits = partial(fit_at_once, lanes, ceiling)

    def grown(awake: list[LanePlan], undecided: list[LanePlan], asleep: list[LanePlan]) -> Iterator[list[LanePlan]]:
        undecided = [lane for lane in undecided if fits([*awake, lane])]
        if not fits(awake + undecided):
            yield from grown([*awake, undecided[0]], undecided[1:], asleep)
            yield from grown(awake, undecided[1:], [*asleep, undecided[0]])
        elif not any(fits([*awake, *undecided, lane]) for lane in asleep):
            yield awake + undecided

    return grown([], [lane for lane in lanes if lane.given.on_demand], [])
