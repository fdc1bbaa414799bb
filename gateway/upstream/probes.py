"""Background probes: one for each lane, one for each peer whatever roles it serves, and one for the host."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Literal

import msgspec
import psutil
from msgspec import Struct

from gateway.config.folder import Config
from gateway.config.table import Target
from gateway.reports.status import Fault
from gateway.telemetry import log
from gateway.upstream.client import FAULTS, Client, describe
from gateway.upstream.gauges import engine_metrics
from gateway.upstream.health import Monitor

PROBE_HEADER = "X-Lobes-Probe"  # asks /status to leave out `peers`, which grows with the mesh
Verdict = tuple[Fault | None, str | None]


class PeerLane(Struct, frozen=True):
    name: str
    served_name: str
    health: str
    in_flight: int = 0
    adapters: tuple[str, ...] = ()


class PeerStatus(Struct, frozen=True):
    """Only what a probe needs of `/status`, so that the hosts of a mesh may run different versions."""

    object: Literal["lobes.fleet_status"]
    host: str
    backends: tuple[PeerLane, ...]


class Probes:
    def __init__(self, client: Client, monitor: Monitor) -> None:
        self._client, self._monitor = client, monitor
        self._tasks: list[asyncio.Task[None]] = []
        self._first_round: list[asyncio.Event] = []
        self._cpu_times = psutil.cpu_times()

    def restart(self, config: Config) -> None:
        """Probe at once, and from then on, whatever this config names."""
        self.stop()
        self._monitor.keep_only(config.table)
        seconds = config.settings.connect_timeout
        probes: list[Callable[[], Awaitable[None]]] = [self._host]
        peers: dict[str, list[Target]] = {}
        for replica in config.table.replicas:
            peers.setdefault(replica.url, []).append(replica)
        probes += [partial(self._lane, lane, seconds) for lane in config.table.lanes]
        probes += [partial(self._peer, targets, seconds) for targets in peers.values()]
        self._first_round = [asyncio.Event() for _ in probes]
        self._tasks = [
            asyncio.create_task(_repeat(probe, config.settings.probe_interval, done))
            for probe, done in zip(probes, self._first_round, strict=True)
        ]

    async def first_round(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for done in self._first_round:
                    await done.wait()

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _host(self) -> None:
        self._monitor.swap = psutil.swap_memory().percent
        times = psutil.cpu_times()
        elapsed = sum(times) - sum(self._cpu_times)
        # Over a moment, one slow read would look like a machine at a standstill.
        if elapsed >= (psutil.cpu_count() or 1):
            waited = getattr(times, "iowait", 0) - getattr(self._cpu_times, "iowait", 0)
            self._monitor.iowait, self._cpu_times = round(100 * max(waited, 0) / elapsed, 1), times

    async def _lane(self, lane: Target, seconds: float) -> None:
        known, metrics = self._monitor.of(lane), None
        try:
            status, _ = await self._client.get(lane.url + "/health", lane.headers, seconds)
            if lane.adopted and status in (404, 405):
                status, _ = await self._client.get(lane.url_of("/v1/models"), lane.headers, seconds)
            up, cause = status == 200, f"its probe got {status}"
        except FAULTS as fault:
            up, cause = False, describe(fault)
            if not isinstance(fault, TimeoutError):
                known.timeouts = 0  # the process that was stuck has gone
        if up != known.up:
            log(f"{lane.lane} is up." if up else f"{lane.lane} is down: {cause}.")
        known.up, known.unreachable = up, False
        if up:
            known.loading_until = 0
        if up and lane.gauges:
            with suppress(*FAULTS):
                _, text = await self._client.get(lane.url + "/metrics", lane.headers, seconds)
                metrics = engine_metrics(text, lane.gauges)
        known.metrics = metrics

    async def _peer(self, targets: list[Target], seconds: float) -> None:
        status = await self._peer_status(targets[0], seconds)
        backends = status.backends if isinstance(status, PeerStatus) else ()
        lanes = {name.lower(): lane for lane in backends for name in (lane.name, *lane.adapters)}
        for target in targets:
            known, lane = self._monitor.of(target), lanes.get(target.backend.lower())
            if isinstance(status, PeerStatus):
                known.listed = lane is not None
            verdict = _judge(target, lane) if isinstance(status, PeerStatus) else status
            if verdict[0] != known.fault and (verdict[0] or known.fault != "unprobed"):
                log(f"{target.lane} on {target.host}: {verdict[1] or 'ready.'}")
            known.fault, known.reason = verdict
            known.up, known.unreachable = known.fault in (None, "other_model"), False
            known.others = max(lane.in_flight - self._monitor.in_flight[target.host, target.lane], 0) if lane else 0

    async def _peer_status(self, peer: Target, seconds: float) -> PeerStatus | Verdict:
        try:
            code, body = await self._client.get(peer.url + "/status", peer.headers | {PROBE_HEADER: "true"}, seconds)
        except FAULTS as fault:
            return "unreachable", f"{peer.host} cannot be reached: {describe(fault)}."
        if code == 401:
            return "wrong_key", f"{peer.host} refuses this host's key for it. Deploy both hosts."
        if code >= 500:
            return "unreachable", f"{peer.host} answers {code}."
        try:
            status = msgspec.json.decode(body, type=PeerStatus)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return "wrong_origin", f"{peer.url} is not a lobes gateway. Check the lobes_origin of {peer.host}."
        if status.host != peer.host:
            return "wrong_origin", f"{peer.url} is {status.host[:100]!r}. Check the lobes_origin of {peer.host}."
        return status


async def _repeat(probe: Callable[[], Awaitable[None]], interval: float, done: asyncio.Event) -> None:
    while True:
        try:
            await probe()
        except Exception as fault:
            log(f"A probe failed, and will run again: {fault!r}")
        done.set()
        await asyncio.sleep(interval)


def _judge(target: Target, lane: PeerLane | None) -> Verdict:
    if lane is None:
        return "not_served", f"{target.host} does not run {target.lane}. Deploy both hosts."
    if lane.health != "ok":
        return "unhealthy", f"{target.lane} is {lane.health[:20]} on {target.host}."
    if target.model.id not in (lane.served_name, *lane.adapters):
        return "other_model", f"{target.host} serves {lane.served_name[:200]!r}, not {target.model.id!r}."
    return None, None
