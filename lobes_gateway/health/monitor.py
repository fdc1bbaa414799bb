"""What the gateway believes about its lanes, its peers and its host. Routing and every report read it here."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field

from lobes_contract.catalog import GatewaySettings
from lobes_contract.guard import GuardReport
from lobes_contract.state import DesiredState, State, Trouble
from lobes_contract.status import WAKEABLE, EngineMetrics, Health, Heat, LinkFault, Pressure, SystemMemory
from lobes_gateway.config.table import Table, Target
from lobes_gateway.health.passive import OpenRequest, PassiveHealth

LinkVerdict = tuple[LinkFault | None, str | None]  # of a link, with the reason
LOADING_LIMIT = 30 * 60  # after a reboot, the lanes load in turn, for up to 7 minutes each
RETURNING = ("draining", "verifying", "loading", "crashed")  # a request may wait for a lane in these states
DEGRADED = "is slow to answer or has just failed, so others come first while it is checked."


@dataclass(slots=True, kw_only=True)
class TargetHealth:
    """The health of a lane or peer. Probes show whether it is there, and requests (`passive`) whether it answers."""

    up: bool = False
    missed: bool = False  # a request has not found it there, since the last probe
    passive: PassiveHealth = field(default_factory=PassiveHealth)
    degraded: bool = False  # by the peer that runs it
    others: int = 0  # requests that a peer's lane has from other callers
    work: tuple[float, ...] | None = None  # the engine's counters, which move while it works
    on_demand: bool = False
    crowded: bool = False  # it cannot wake unless another lane stops

    @property
    def present(self) -> bool:
        return self.up

    @property
    def answers(self) -> bool:
        return self.present and self.passive.failure is None

    @property
    def wakeable(self) -> bool:
        """Whether the target is an on-demand lane that will answer after a wait."""
        return False

    @property
    def ready(self) -> bool:
        return self.answers or self.wakeable

    @property
    def usable(self) -> bool:
        """Whether the target is a first choice. A degraded one gets only the requests that no other takes."""
        return self.present and not (self.missed or self.degraded or self.passive.avoided)


@dataclass(slots=True, kw_only=True)
class LaneHealth(TargetHealth):
    adopted: bool = False
    digest: str | None = None  # of the instance that the agent runs, and has verified
    mark: DesiredState | None = None
    trouble: Trouble = field(default_factory=Trouble)
    loading_until: float = field(default_factory=lambda: time.monotonic() + LOADING_LIMIT)
    cause: str = "it has not been probed yet"
    refuses: bool = False  # connections
    lost_at: float | None = None  # the first of the probes that have failed in a row
    lost_for_long: bool = False
    metrics: EngineMetrics | None = None
    starting: bool = False  # it has a candidate
    no_keeper: bool = False
    tokens_per_second: float | None = None
    _output: tuple[float, float] | None = None  # the engine's count of tokens, and when it was read

    def count_output(self, tokens: float | None, now: float) -> None:
        before, self._output = self._output, None if tokens is None else (tokens, now)
        self.tokens_per_second = None
        if before and tokens is not None and tokens >= before[0]:
            self.tokens_per_second = round((tokens - before[0]) / (now - before[1]), 1)

    @property
    def present(self) -> bool:
        return self.up and self.mark is None and not self.trouble.crashed

    @property
    def wakeable(self) -> bool:
        return self.on_demand and self.mark is not None and self.health in WAKEABLE

    @property
    def lacks_keeper(self) -> bool:
        """Whether the lane needs the keeper to wake it, and the keeper is gone."""
        return self.no_keeper and self.on_demand and self.mark in WAKEABLE and not self.cannot_wake

    @property
    def cannot_wake(self) -> bool:
        """Whether the lane's last start failed, and the keeper is in its backoff."""
        return self.mark == "asleep" and self.trouble.crashed and not self.starting

    @property
    def returning(self) -> bool:
        """Whether a request may wait for the lane. After a miss, the next probe tells."""
        return not self.cannot_wake and (self.missed or self.wakeable or self.lacks_keeper or self.health in RETURNING)

    @property
    def stalled(self) -> bool:
        """Whether the lane seems to be hung. It may yet be busy with one long step."""
        # A request that verifies this lane must not go to a replica.
        return self.mark != "verifying" and (self.passive.stalled or self.hung or not self.up)

    @property
    def hung(self) -> bool:
        """Whether the lane is known to fail, so that even another model is a better choice."""
        return self.passive.failure is not None or self.lost_for_long

    @property
    def health(self) -> Health:
        if self.lacks_keeper:
            return "down"
        if self.mark == "asleep":
            return "loading" if self.starting else "crashed" if self.trouble.crashed else "asleep"
        if self.mark:
            return self.mark
        if self.present:
            return "ok" if self.answers else "failing"
        if self.trouble.crashed or (self.digest and self.refuses):
            return "crashed"
        if self.digest:
            return "down" if self.lost_for_long else "suspect"
        return "loading" if not self.adopted and time.monotonic() < self.loading_until else "down"

    def reason(self, lane: str) -> str | None:
        """Return what is wrong, and the next step."""
        log = "See that server's own log." if self.adopted else f"See `lobesctl logs {lane}`."
        fault = self.trouble.reason.removesuffix(log).rstrip(". ")  # the keeper may quote an earlier reason
        last = f" Its last fault: {fault}." if fault else ""
        match self.health:
            case "ok" if self.passive.avoided:
                return f"It {DEGRADED}"
            case "ok":
                return None
            case "asleep":
                return f"The next request starts it.{last} {log}" if self.trouble.streak else None
            case "draining" if self.on_demand:
                return "It is finishing its open requests before it stops. New ones wait."
            case "draining":
                return "It is finishing its open requests, and takes no new ones."
            case "verifying":
                return f"It is starting, and takes requests once it has answered one.{last}"
            case "stopped":
                return f"It was stopped on purpose. `lobesctl up {lane} --apply` starts it."
            case "loading":
                return f"It is loading its model. {log}"
            case "failing":
                return f"It passes its probe, but {self.passive.failure}. {log}"
            case "crashed":
                return f"It is not running.{last} {log}"
            case "down" if self.lacks_keeper:
                return f"It is {self.mark}, and no keeper runs there to wake it. Run `lobesctl doctor`."
            case "suspect" | "down":
                return f"It does not answer its probe: {self.cause}. {log}"


@dataclass(slots=True, kw_only=True)
class LinkHealth(TargetHealth):
    """A lane of a peer."""

    probed: LinkVerdict = ("unprobed", "Not probed yet.")
    listed: bool = False  # in the last /status that the peer gave
    health: Health | None = None  # as the peer reports it
    in_flight: int = 0
    shed: bool = False

    @property
    def wakeable(self) -> bool:
        return self.on_demand and self.health in WAKEABLE and not self.missed

    @property
    def returning(self) -> bool:
        return self.missed or (self.health in RETURNING and not self.on_demand)  # a wake waits at the peer

    @property
    def stalled(self) -> bool:
        # With no request open to this lane, the peer has moved ours to its fallback lane, which is the second engine.
        stalled_there = self.in_flight > 0 and (self.degraded or self.health in ("suspect", "down", "failing"))
        return self.passive.stalled or stalled_there or self.probed[0] == "unreachable"

    @property
    def hung(self) -> bool:
        return self.passive.failure is not None or self.health in ("down", "failing")

    def fault(self, name: str, host: str) -> LinkVerdict:
        if self.up and (failure := self.passive.failure):
            return "unhealthy", f"{name} is failing on {host}: {failure}."
        if self.probed[0] is None and (self.degraded or self.passive.avoided):
            return None, f"{name} on {host} {DEGRADED}"
        return self.probed


class Monitor:
    """The health of every target, which is kept across reloads."""

    def __init__(self) -> None:
        self._lanes: defaultdict[tuple[str, str], LaneHealth] = defaultdict(LaneHealth)
        self._links: defaultdict[tuple[str, str], LinkHealth] = defaultdict(LinkHealth)
        self._changed = asyncio.Event()
        self.recheck: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)  # by url: probe it now
        self.in_flight: defaultdict[tuple[str | None, str], set[OpenRequest]] = defaultdict(set)  # by peer and lane
        self.used_at: dict[str, float] = {}  # by on-demand lane: when its last request ended
        self.keeper_alive: bool | None = None  # None where no keeper has ever run
        self.keeper_lost_at: float | None = None
        self.swap = self.iowait = 0.0
        self.memory: SystemMemory | None = None
        self.report: GuardReport | None = None  # the guard's last
        self.heat: Heat | None = None
        self.danger: str | None = None  # why the guard's report calls for shedding

    def of(self, target: Target) -> LaneHealth | LinkHealth:
        return self._links[target.url, target.lane] if target.host else self._lanes[target.url, target.lane]

    def lane(self, target: Target) -> LaneHealth:
        return self._lanes[target.url, target.lane]

    def link(self, target: Target) -> LinkHealth:
        return self._links[target.url, target.lane]

    def follow(self, table: Table, state: State) -> None:
        """Take in a new config. Targets that are gone are forgotten, so a lane that returns counts as loading."""
        lanes = {lane.key: _carried_over(self.lane(lane), lane, state) for lane in table.lanes}
        links = {link.key: self.link(link) for link in table.replicas}
        self._lanes, self._links = defaultdict(LaneHealth, lanes), defaultdict(LinkHealth, links)
        self.note_keeper(self.keeper_alive)
        self.announce()

    def note_keeper(self, alive: bool | None) -> None:
        self.keeper_alive = alive
        self.keeper_lost_at = (self.keeper_lost_at or time.monotonic()) if alive is False else None
        for lane in self._lanes.values():
            lane.no_keeper = alive is False

    def note_guard(self, report: GuardReport | None, heat: Heat | None) -> None:
        self.report, self.heat, self.danger = report, heat, None
        if report and report.guard.level != "ok":
            self.danger = (
                f"{report.guard.available_gib:g} GiB of memory left, with a floor of {report.guard.floor_gib:g}"
            )
        elif heat and heat.hot:
            self.danger = f"{heat.celsius:g} °C, with a threshold of {heat.threshold:g}"

    def miss(self, target: Target) -> None:
        """Note that a request could not reach a target. It is avoided until the next probe, which starts now."""
        known = self.of(target)
        if known.up or known.wakeable:
            known.missed = True
            self.recheck[target.url].set()

    def announce(self) -> None:
        """Wake the requests that are held."""
        self._changed.set()
        self._changed.clear()

    async def changed(self) -> None:
        await self._changed.wait()

    def load(self, target: Target) -> int:
        return len(self.in_flight[target.host, target.lane]) + self.of(target).others

    def sheds(self, settings: GatewaySettings) -> bool:
        return bool(self.danger) or self.swap > settings.swap_threshold or self.iowait > settings.iowait_threshold

    def pressure(self, settings: GatewaySettings) -> Pressure:
        shed = self.sheds(settings)
        return Pressure(
            mode="busy" if shed else "normal", shed=shed, swap_used_percent=self.swap, iowait_percent=self.iowait
        )


def _carried_over(known: LaneHealth, lane: Target, state: State) -> LaneHealth:
    """Return a lane's health under a new config. A new or just verified process is clean, and ready at once."""
    instance, mark = state.instances.get(lane.lane), state.marks.get(lane.lane)
    digest, trouble = instance.digest if instance else None, state.troubles.get(lane.lane, Trouble())
    verified = known.mark in ("verifying", "asleep") and mark is None
    if verified or digest != known.digest or trouble.restarts != known.trouble.restarts:
        known = LaneHealth(up=known.up or (instance is not None and mark is None), loading_until=known.loading_until)
    known.adopted, known.digest, known.mark, known.trouble = lane.adopted, digest, mark, trouble
    known.on_demand, known.crowded = lane.on_demand is not None, lane.lane in state.crowded
    known.starting = lane.lane in state.candidates
    if mark == "asleep":
        known.up, known.missed, known.metrics = False, False, None
    return known
