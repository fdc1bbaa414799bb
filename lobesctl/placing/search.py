"""Finds GPUs for copies of lanes. It knows only shares of memory, and is pure."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, combinations
from typing import NamedTuple

# Packing is NP-hard. This is enough to try every way on a few hosts, and takes a fraction of a second on many.
PATIENCE = 20_000


class Need(NamedTuple):
    """What a lane takes of each of its GPUs."""

    share: float
    least: float  # with its concurrency and context lowered
    on_demand: bool = False
    lowered: bool = False  # it has less than it would like even with the GPUs to itself


class Load(NamedTuple):
    """What one GPU carries. Lanes on demand take turns, so only the largest of them counts."""

    share: float = 0
    least: float = 0
    turn: float = 0
    least_turn: float = 0

    def plus(self, need: Need) -> "Load":
        if need.on_demand:
            return Load(self.share, self.least, max(self.turn, need.share), max(self.least_turn, need.least))
        return Load(self.share + need.share, self.least + need.least, self.turn, self.least_turn)

    def takes(self, need: Need, ceiling: float) -> bool:
        load = self.plus(need)
        return round(load.least + load.least_turn, 6) <= ceiling


class Room(NamedTuple):
    loads: tuple[Load, ...]  # by GPU
    ceiling: float
    memory_gib: float  # of each
    slow: bool  # it has no GPU

    @property
    def free_gib(self) -> list[float]:
        """On each GPU, with every lane at its least."""
        return [(self.ceiling - load.least - load.least_turn) * self.memory_gib for load in self.loads]


class Spot(NamedTuple):
    host: str
    gpus: tuple[int, ...]
    need: Need
    stays: bool = False  # it is no move


class Wish(NamedTuple):
    lane: str
    copies: int
    now: Mapping[str, Spot]  # by host, where it runs as wished
    needs: Mapping[str, Mapping[int, Need]]  # by host, and by the number of GPUs that it is spread over
    replaces: frozenset[str] = frozenset()  # the hosts where it has another model. There any GPUs are no move.

    @property
    def could_stay(self) -> int:
        return min(self.copies, len(self.now) + len(self.replaces & self.needs.keys()))

    def fits(self, host: str, room: Room) -> bool:
        needs = self.needs.get(host, {}).items()
        return host in self.now or any(
            sum(load.takes(need, room.ceiling) for load in room.loads) >= width for width, need in needs
        )


Found = list[tuple[str, Spot]]


class GaveUp(Exception):
    pass


def arrange(wishes: Sequence[Wish], rooms: Mapping[str, Room]) -> Found | None:
    """A spot for every copy, with as many staying as can. None if there is no way. Raises `GaveUp`."""
    order = sorted(wishes, key=lambda wish: -_size(wish, rooms))
    copies = [wish for wish in order for _ in range(wish.copies)]
    best, most = _Search(copies, rooms).run(staying=0), sum(wish.could_stay for wish in wishes)
    try:
        while best and (staying := sum(spot.stays for _, spot in best)) < most:
            if not (better := _Search(copies, rooms).run(staying + 1)):
                break
            best = better
    except GaveUp:
        pass
    return best


def _size(wish: Wish, rooms: Mapping[str, Room]) -> float:
    """Large lanes go first, while there is most choice."""
    options = ((host, *option) for host, needs in wish.needs.items() for option in needs.items())
    return min((width * need.least * rooms[host].memory_gib for host, width, need in options), default=float("inf"))


class _Search:
    """Depth first, with each copy trying its best spot first."""

    def __init__(self, copies: Sequence[Wish], rooms: Mapping[str, Room]) -> None:
        self.copies, self.rooms = copies, rooms
        self.loads = {host: room.loads for host, room in rooms.items()}
        self.found: Found = []
        self.patience = PATIENCE + len(copies) * sum(len(room.loads) for room in rooms.values())

    def run(self, staying: int) -> Found | None:
        trying = [self._takes(self.copies[0], staying)]
        while trying:
            if next(trying[-1], None) is None:
                trying.pop()
            elif len(self.found) == len(self.copies):
                return self.found
            else:
                trying.append(self._takes(self.copies[len(self.found)], staying))
        return None

    def _takes(self, wish: Wish, staying: int) -> Iterator[Spot]:
        """Takes each spot in turn, and gives it back before the next."""
        later = sum(each.could_stay > 0 for each in self.copies[len(self.found) + 1 :]) if staying else 0
        taken = {spot.host for lane, spot in self.found if lane == wish.lane}
        must_stay = staying > later + sum(spot.stays for _, spot in self.found)
        hosts = [host for host in wish.needs if host not in taken]
        for spot in chain(
            filter(self._fits, (spot for host, spot in wish.now.items() if host not in taken)),
            self._spots(wish, [host for host in hosts if host in wish.replaces], stays=True),
            self._spots(wish, [host for host in hosts if host not in wish.replaces and not must_stay]),
        ):
            before = self.loads[spot.host]
            self.loads[spot.host] = tuple(
                load.plus(spot.need) if gpu in spot.gpus else load for gpu, load in enumerate(before)
            )
            self.found.append((wish.lane, spot))
            yield spot
            self.found.pop()
            self.loads[spot.host] = before

    def _spots(self, wish: Wish, hosts: Sequence[str], stays: bool = False) -> Iterator[Spot]:
        """Each host's emptiest GPUs, the best first, and only then any others."""
        emptiest = []
        for host in hosts:
            loads = self.loads[host]
            order = sorted(range(len(loads)), key=lambda gpu: loads[gpu].share + loads[gpu].turn)
            emptiest += [
                Spot(host, tuple(sorted(order[:width])), need, stays) for width, need in wish.needs[host].items()
            ]
        yield from sorted(filter(self._fits, emptiest), key=self._rank)

        for first in emptiest:
            others = combinations(range(len(self.loads[first.host])), len(first.gpus))
            yield from filter(self._fits, (first._replace(gpus=gpus) for gpus in others if gpus != first.gpus))

    def _fits(self, spot: Spot) -> bool:
        self.patience -= 1
        if self.patience < 0:
            raise GaveUp
        return all(self.loads[spot.host][gpu].takes(spot.need, self.rooms[spot.host].ceiling) for gpu in spot.gpus)

    def _rank(self, spot: Spot) -> tuple[bool, bool, float, float]:
        """A GPU before a CPU. Then all that it asks, on few GPUs with much to spare; else the most that it can get."""
        room, width = self.rooms[spot.host], len(spot.gpus)
        loads = (self.loads[spot.host][gpu].plus(spot.need) for gpu in spot.gpus)
        spare = room.ceiling - max(load.share + load.turn for load in loads)
        if spare < 0 or spot.need.lowered:
            return room.slow, True, -(min(spare, 0) + spot.need.share - spot.need.least) * room.memory_gib * width, 0
        return room.slow, False, width, -spare * room.memory_gib
