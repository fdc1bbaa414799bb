"""The order in which a request tries those who can answer it."""

import random
from collections.abc import Callable, Iterator

from gateway.config.table import Destination, Target
from gateway.routing.resolve import Choice
from gateway.upstream.health import Monitor

# A prefix cache is worth a short queue: a replica is clearly busier at twice another's load, and this many more.
MARGIN = 4


def in_order(
    choice: Choice, monitor: Monitor, conversation: Callable[[], int] | None, *, forwarded: bool, override: bool
) -> Iterator[Target]:
    """Lazily, so that a request which its first target answers costs the same in any mesh.

    Those that must wake first come after those that are awake, but before another model. Probes may be stale, so
    those believed to be down are still tried, last.
    """
    last: list[Target] = []
    for destination in filter(None, (choice.destination, choice.twin)):
        if lane := destination.local:
            if override or monitor.of(lane).usable:
                yield lane
            else:
                last.append(lane)
        if destination.replicas and not forwarded:
            for replica in _replicas(destination, monitor, conversation):
                if monitor.of(replica).usable:
                    yield replica
                else:
                    last.append(replica)
        if asleep := [target for target in last if monitor.of(target).wakeable]:
            last = [target for target in last if target not in asleep]
            yield from sorted(asleep, key=lambda target: _cost_of_waking(target, monitor))
    # One that is only in doubt may well answer, while one that is frozen would keep the request for minutes.
    yield from sorted(last, key=lambda target: (not monitor.of(target).ready, not monitor.of(target).returning))


def _cost_of_waking(target: Target, monitor: Monitor) -> tuple[bool, bool, str]:
    """A tie goes to this host and then by name, so that a burst of requests wakes one copy."""
    known = monitor.link(target) if target.host else monitor.lane(target)
    return known.health not in ("loading", "verifying"), known.crowded or known.health == "draining", target.host or ""


def _replicas(destination: Destination, monitor: Monitor, conversation: Callable[[], int] | None) -> Iterator[Target]:
    replicas, count = destination.replicas, len(destination.replicas)
    if count == 1:
        yield replicas[0]
        return
    start = (conversation() if conversation else random.getrandbits(32)) % count

    def ring() -> Iterator[Target]:
        return (replicas[index] for index in range(start - count, start))

    first = next((replica for replica in ring() if monitor.of(replica).usable), replicas[start])
    load = monitor.load(first)
    if not conversation:
        rivals = [random.choice(replicas)] if count > 2 else list(replicas)
        first = min([first, *(rival for rival in rivals if monitor.of(rival).usable)], key=monitor.load)
    elif load >= MARGIN:
        idlest = min((replica for replica in ring() if monitor.of(replica).usable), key=monitor.load, default=first)
        first = idlest if load >= 2 * monitor.load(idlest) + MARGIN else first
    yield first
    yield from (replica for replica in ring() if replica is not first)
