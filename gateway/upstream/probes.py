"""The background loops: a probe for each lane, each peer and the host, and the review that sends trials."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial

import psutil

from gateway.config.folder import Config
from gateway.config.table import Target
from gateway.reports.status import Memory
from gateway.telemetry import log
from gateway.upstream.client import Client
from gateway.upstream.health import Monitor
from gateway.upstream.lanes import probe_lane
from gateway.upstream.peers import probe_peer
from gateway.upstream.trials import Trials

REVIEW_INTERVAL = 1
LEAST_PAUSE = 0.2  # between two probes of a target, however many requests miss it

Probe = Callable[[], Awaitable[None]]


class Probes:
    def __init__(self, client: Client, monitor: Monitor) -> None:
        self._client, self._monitor = client, monitor
        self._running = ExitStack()
        self._first_round: list[asyncio.Event] = []
        self._cpu_times = psutil.cpu_times()

    def restart(self, config: Config) -> None:
        """Probe at once, and from then on, whatever this config names."""
        client, monitor, settings = self._client, self._monitor, config.settings
        self.stop()
        monitor.follow(config.table, config.state)
        client.keep_only({target.url for target in (*config.table.lanes, *config.table.replicas)})
        interval = settings.probe_interval
        self._start(self._host, interval)
        for lane in config.table.lanes:
            if monitor.lane(lane).mark != "asleep":
                self._start(partial(probe_lane, client, monitor.lane(lane), lane, settings), interval, lane.url)
        peers: dict[str, list[Target]] = {}
        for replica in config.table.replicas:
            peers.setdefault(replica.url, []).append(replica)
        for url, links in peers.items():
            self._start(partial(probe_peer, client, monitor, links, settings.connect_timeout), interval, url)
        trials = Trials(client, monitor, config)
        self._running.callback(trials.stop)
        self._start(trials.review, min(interval, REVIEW_INTERVAL))

    async def first_round(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for done in self._first_round:
                    await done.wait()

    def stop(self) -> None:
        self._running.close()
        self._first_round = []

    def _start(self, probe: Probe, interval: float, url: str | None = None) -> None:
        done, recheck = asyncio.Event(), self._monitor.recheck[url] if url else asyncio.Event()
        self._first_round.append(done)
        self._running.callback(asyncio.create_task(self._repeat(probe, interval, recheck, done)).cancel)

    async def _repeat(self, probe: Probe, interval: float, recheck: asyncio.Event, done: asyncio.Event) -> None:
        while True:
            recheck.clear()
            try:
                await probe()
            except Exception as fault:
                log(f"A probe failed, and will run again: {fault!r}")
            done.set()
            self._monitor.announce()
            with suppress(TimeoutError):
                async with asyncio.timeout(interval):
                    await asyncio.sleep(LEAST_PAUSE)
                    await recheck.wait()

    async def _host(self) -> None:
        self._monitor.swap = psutil.swap_memory().percent
        memory = psutil.virtual_memory()
        total, used = (round(size / 2**30, 1) for size in (memory.total, memory.total - memory.available))
        self._monitor.memory = Memory(total_gib=total, used_gib=used)
        times = psutil.cpu_times()
        elapsed = sum(times) - sum(self._cpu_times)
        # Over a moment, one slow read would look like a machine at a standstill.
        if elapsed >= (psutil.cpu_count() or 1):
            waited = getattr(times, "iowait", 0) - getattr(self._cpu_times, "iowait", 0)
            self._monitor.iowait, self._cpu_times = round(100 * max(waited, 0) / elapsed, 1), times
