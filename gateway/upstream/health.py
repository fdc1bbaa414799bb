"""What the gateway believes about its lanes, its peers and its host."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from contract.catalog import GatewaySettings
from gateway.config.table import Table, Target
from gateway.reports.status import EngineMetrics, Fault, Health, Pressure

STUCK_AFTER = 3  # timeouts running
LOADING_LIMIT = 30 * 60  # after a reboot, the lanes load in turn, for up to 7 minutes each


@dataclass(slots=True)
class TargetHealth:
    """The last news of one target."""

    up: bool = False
    fault: Fault | None = "unprobed"
    reason: str | None = "Not probed yet."
    loading_until: float = field(default_factory=lambda: time.monotonic() + LOADING_LIMIT)
    timeouts: int = 0
    unreachable: bool = False  # to a request, since the last probe
    listed: bool = False  # in the last /status that its peer gave
    others: int = 0  # requests that a peer's lane had from other callers
    metrics: EngineMetrics | None = None

    @property
    def usable(self) -> bool:
        return self.up and not self.unreachable and self.timeouts < STUCK_AFTER


class Monitor:
    """Outlives every reload."""

    def __init__(self) -> None:
        self._targets: defaultdict[tuple[str, str], TargetHealth] = defaultdict(TargetHealth)
        self.in_flight: Counter[tuple[str | None, str]] = Counter()  # by peer and lane
        self.swap = self.iowait = 0.0

    def of(self, target: Target) -> TargetHealth:
        return self._targets[target.url, target.lane]

    def keep_only(self, table: Table) -> None:
        """Forget the targets that are gone, so that a lane which returns counts as loading."""
        targets = (
            t for destination in table.destinations.values() for t in (destination.local, *destination.replicas) if t
        )
        for key in self._targets.keys() - {(target.url, target.lane) for target in targets}:
            del self._targets[key]

    def load(self, target: Target) -> int:
        return self.in_flight[target.host, target.lane] + self.of(target).others

    def health(self, lane: Target) -> Health:
        known = self.of(lane)
        if known.up and known.timeouts < STUCK_AFTER:
            return "ok"
        return "loading" if not lane.adopted and time.monotonic() < known.loading_until else "down"

    def sheds(self, settings: GatewaySettings) -> bool:
        return self.swap > settings.swap_threshold or self.iowait > settings.iowait_threshold

    def pressure(self, settings: GatewaySettings) -> Pressure:
        shed = self.sheds(settings)
        return Pressure(
            mode="busy" if shed else "normal", shed=shed, swap_used_percent=self.swap, iowait_percent=self.iowait
        )
