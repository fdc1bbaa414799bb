"""What the gateway believes about its lanes, its peers and its host."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from gateway.catalog import Settings
from gateway.status import EngineMetrics, Fault, Health, Pressure
from gateway.table import Table, Target

STUCK_AFTER = 3  # timeouts running
LOADING_LIMIT = 30 * 60  # after a reboot, the lanes load in turn, for up to 7 minutes each


@dataclass(slots=True)
class Pulse:
    """The last news of one target."""

    up: bool = False
    fault: Fault | None = "unprobed"
    reason: str | None = "Not probed yet."
    loading_until: float = field(default_factory=lambda: time.monotonic() + LOADING_LIMIT)
    timeouts: int = 0
    unreachable: bool = False  # to a request, since the last probe
    others: int = 0  # requests that a peer's lane had from other callers
    metrics: EngineMetrics | None = None

    @property
    def usable(self) -> bool:
        return self.up and not self.unreachable and self.timeouts < STUCK_AFTER


class Vitals:
    """Outlives every reload."""

    def __init__(self) -> None:
        self._pulses: defaultdict[tuple[str, str], Pulse] = defaultdict(Pulse)
        self.in_flight: Counter[tuple[str | None, str]] = Counter()  # by peer and lane
        self.swap = self.iowait = 0.0

    def pulse(self, target: Target) -> Pulse:
        return self._pulses[target.url, target.lane]

    def keep_only(self, table: Table) -> None:
        """Forget the targets that are gone, so that a lane which returns counts as loading."""
        targets = (t for service in table.services.values() for t in (service.local, *service.replicas) if t)
        for key in self._pulses.keys() - {(target.url, target.lane) for target in targets}:
            del self._pulses[key]

    def load(self, target: Target) -> int:
        return self.in_flight[target.host, target.lane] + self.pulse(target).others

    def health(self, lane: Target) -> Health:
        pulse = self.pulse(lane)
        if pulse.up and pulse.timeouts < STUCK_AFTER:
            return "ok"
        return "loading" if not lane.adopted and time.monotonic() < pulse.loading_until else "down"

    def sheds(self, settings: Settings) -> bool:
        return self.swap > settings.swap_threshold or self.iowait > settings.iowait_threshold

    def pressure(self, settings: Settings) -> Pressure:
        shed = self.sheds(settings)
        return Pressure(
            mode="busy" if shed else "normal", shed=shed, swap_used_percent=self.swap, iowait_percent=self.iowait
        )
