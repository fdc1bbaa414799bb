"""The order in which a request tries its targets."""

import random
from collections.abc import Callable, Iterator

from lobes_gateway.config.table import Destination, Target
from lobes_gateway.health.monitor import Monitor
from lobes_gateway.routing.resolve import ModelRoute

# A prefix cache is worth a short queue: a replica is clearly busier at twice another's load, and this many more.
MARGIN = 4


def in_order(
    route: ModelRoute, monitor: Monitor, conversation: Callable[[], int] | None, *, forwarded: bool, override: bool
) -> Iterator[Target]:
    """Yield the route's targets, best first. It is lazy, so a large mesh adds nothing to the usual request's cost.

    Sleeping targets come after those that are awake, but before another model. Probes may be stale, so targets that
    seem to be down are still tried, last.
    """
    last: list[Target] = []
    for destination in (route.destination, route.twin) if route.twin else (route.destination,):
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
    # A degraded target may well answer, while a frozen one would keep the request for minutes.
    yield from sorted(last, key=lambda target: (not monitor.of(target).ready, not monitor.of(target).returning))


def has_changed_model(target: Target, monitor: Monitor) -> bool:
    """Return whether a peer's last probe showed another id than the catalog has, as it does in mid-rollout."""
    return target.host is not None and monitor.link(target).probed[0] == "other_model"


def _cost_of_waking(target: Target, monitor: Monitor) -> tuple[bool, bool, str]:
    """Return a sort key. A tie goes to this host and then by name, so that a burst of requests wakes one copy."""
    known = monitor.of(target)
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
