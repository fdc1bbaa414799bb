"""Draws what each lane takes of each GPU's memory."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, islice

from lobesctl.planner.host import Host
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.sizing.facts import GIB
from lobesctl.planner.sizing.room import awake_together, peak

WIDTH = 32  # of the bar, which stands for the memory under the ceiling
MARKS = {"weights": "#", "cache": "=", "overhead": "+"}
MOST_GROUPS = 6


def parts(lane: LanePlan, memory_gib: float | None) -> dict[str, float]:
    """In GiB. Whatever a stated budget has to spare, the engine may take for its cache."""
    if not lane.need:
        return {}
    weights, cache, overhead = (getattr(lane.need, part) / GIB for part in MARKS)
    if memory_gib and lane.gpu:
        cache = max(lane.share * memory_gib - weights - overhead, 0)
    return {"weights": weights, "cache": cache, "overhead": overhead}


def free_gib(host: Host) -> list[float]:
    """Of each GPU, under its ceiling, with its largest lane on demand awake. Empty if the memory is unknown."""
    ceiling, memory = host.card.ceiling, host.card.memory_gib
    gpus = range(host.settings.gpus)
    return [(ceiling - peak(host.lanes.values(), gpu)) * memory for gpu in gpus] if ceiling and memory else []


def groups(host: Host, most: int) -> list[list[str]]:
    found = awake_together(host.lanes.values(), host.card.ceiling)
    return [[lane.name for lane in group] for group in islice(found, most)]


def chart(host: Host) -> Iterator[str]:
    """Lanes on demand all start where those that are always on end, since they take turns."""
    width = max([8, *map(len, host.lanes)])
    for gpu, free in enumerate(free_gib(host)):
        assert host.card.ceiling and host.card.memory_gib
        memory, here = host.card.memory_gib, [lane for lane in host.lanes.values() if lane.share and gpu in lane.gpus]
        if not here and host.settings.gpus == 1:
            break
        usable, start = host.card.ceiling * memory, 0.0
        title = f"{f'GPU {gpu}' if host.settings.gpus > 1 else 'memory'}: {usable:.1f} GiB for lanes"
        yield f"\n  {title:{width + 1 + WIDTH}} #weights  =cache +overhead   total"
        for lane in sorted(here, key=lambda each: each.given.on_demand):
            sizes, size = parts(lane, memory), lane.share * memory
            bar = _bar(start, [(MARKS[part], gib) for part, gib in sizes.items()] or [("?", size)], usable)
            figures = "{:9.1f}{:8.1f}{:10.1f}".format(*sizes.values()) if sizes else ""
            yield f"  {lane.name:{width}} {bar}{figures:27}{size:8.1f}"
            start += 0 if lane.given.on_demand else size
        yield f"  {'free':{width}} {_bar(usable - free, [('.', free)], usable)}{free:35.1f}"
    found = groups(host, MOST_GROUPS + 1)
    if any(found):
        shown = [" + ".join(group) for group in found[:MOST_GROUPS]] + ["others"] * (len(found) > MOST_GROUPS)
        yield f"  on demand, awake at one time: {', or '.join(shown)}"


def _bar(start: float, pieces: Sequence[tuple[str, float]], whole: float) -> str:
    bar = ""
    marks, sizes = zip((" ", start), *pieces, strict=True)
    for mark, end in zip(marks, accumulate(sizes), strict=True):
        bar = bar.ljust(min(round(end / whole * WIDTH), WIDTH), mark)
    return bar.ljust(WIDTH)
