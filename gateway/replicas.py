"""The order in which a request tries those who can answer it."""

import random
from collections.abc import Callable, Iterator

from gateway.health import Vitals
from gateway.resolve import Choice
from gateway.table import Service, Target

# A prefix cache is worth a short queue: a replica is clearly busier at twice another's load, and this many more.
MARGIN = 4


def in_order(
    choice: Choice, vitals: Vitals, conversation: Callable[[], int] | None, *, forwarded: bool, override: bool
) -> Iterator[Target]:
    """Lazily, so that a request which its first target answers costs the same in any mesh.

    Probes may be stale, so those believed to be down are still tried, last.
    """
    last: list[Target] = []
    for service in filter(None, (choice.service, choice.twin)):
        lane = service.local
        lane_first = lane is not None and (override or vitals.pulse(lane).usable)
        if lane and lane_first:
            yield lane
        if service.replicas and not forwarded:
            for replica in _replicas(service, vitals, conversation):
                if vitals.pulse(replica).usable:
                    yield replica
                else:
                    last.append(replica)
        if lane and not lane_first:
            yield lane
    yield from last


def _replicas(service: Service, vitals: Vitals, conversation: Callable[[], int] | None) -> Iterator[Target]:
    replicas, count = service.replicas, len(service.replicas)
    if count == 1:
        yield replicas[0]
        return
    start = (conversation() if conversation else random.getrandbits(32)) % count

    def ring() -> Iterator[Target]:
        return (replicas[index] for index in range(start - count, start))

    first = next((replica for replica in ring() if vitals.pulse(replica).usable), replicas[start])
    load = vitals.load(first)
    if not conversation:
        rivals = [random.choice(replicas)] if count > 2 else list(replicas)
        first = min([first, *(rival for rival in rivals if vitals.pulse(rival).usable)], key=vitals.load)
    elif load >= MARGIN:
        idlest = min((replica for replica in ring() if vitals.pulse(replica).usable), key=vitals.load, default=first)
        first = idlest if load >= 2 * vitals.load(idlest) + MARGIN else first
    yield first
    yield from (replica for replica in ring() if replica is not first)
