"""The host's own gateway, as the agent sees it: told through its config folder, and asked through /status."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from agent import http, logs
from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.files import CATALOG, KEYS, MARKS, STATE, sha256
from agent.runtimes.base import Process
from agent.shell import wait_for
from contract.release import GATEWAY, Manifest
from contract.stored import Json

START_SECONDS = 60
LAST_WORDS_SECONDS = 10
ESTABLISHED = "01"


class GatewayControl:
    def __init__(self, deployment: Deployment, release: Manifest) -> None:
        self.deployment, self.release, self.runtime = deployment, release, deployment.runtime(release)
        self.url = http.loopback(release.port)

    @property
    def key(self) -> str | None:
        return next(iter(self.deployment.keys().own), None)

    def status(self, links: bool = False) -> Json:
        status = http.request(f"{self.url}/status", self.key, headers={} if links else {"X-Lobes-Probe": "true"}).json()
        return status if isinstance(status, dict) else {}

    def health(self) -> dict[str, tuple[str, str | None]]:
        """Of each lane, with the reason."""
        return {lane: (each["health"], each.get("reason")) for lane, each in self.backends().items()}

    def backends(self) -> dict[str, Json]:
        return {each["lane"]: each for each in self.status().get("backends", [])}

    def has_read_state(self, status: Json) -> bool:
        return bool(status) and status["config"]["files"].get(Path(STATE).name) == sha256(self.deployment.root / STATE)

    def is_current(self) -> bool:
        return self.status().get("instance") == self.release.gateway.name

    def own(self) -> Process | None:
        return next((p for p in self._gateways() if p.running and p.name == self.release.gateway.name), None)

    def ensure(self) -> bool:
        """Run the release's gateway. It takes the sockets over from any other, which then finishes its requests."""
        service, own = self.release.gateway, self.own()
        if own and not own.orphan:
            if wait_for(lambda: "instance" in self.status(), http.PROBE_SECONDS) and self.is_current():
                return False
            if self.status():  # it has handed over to a gateway that is now being rolled back
                self.runtime.dismiss(own)
                wait_for(lambda: not self.own(), self._drain_timeout())
            self.runtime.stop(own, seconds=1)
            self.runtime.remove(own)
        self.runtime.start(self.deployment.service_file(self.release), service, service.name, service.port)
        wait_for(lambda: self.is_current() or not self.own(), START_SECONDS)
        if not self.is_current():
            log = logs.tail(self.runtime, service.name)
            for process in self._gateways():
                if process.name == service.name:
                    self.runtime.remove(process)
            raise StepFailed(f"the gateway did not start on port {self.release.port}. Its log ends:\n{log}")
        for process in self._gateways():
            if process.running and process.name != service.name:
                self.runtime.dismiss(process)
        return True

    def reload(self) -> None:
        """Wait until the gateway, if one runs, has loaded what is in its config folder now."""
        names = (CATALOG, KEYS, MARKS if self.release.version == 1 else STATE)
        on_disk = {Path(name).name: sha256(self.deployment.root / name) for name in names}

        def loaded() -> bool:
            status = self.status()
            return on_disk.items() <= status["config"]["files"].items() if status else not self.own()

        if not wait_for(loaded, START_SECONDS):
            cause = self.status().get("config", {}).get("error") or logs.tail(self.runtime, self.release.gateway.name)
            raise StepFailed(f"the gateway did not load its new configuration: {cause}")

    def drain(self, lane: str) -> None:
        """Send a lane no new request, and wait for those that are open, up to `drain_timeout`."""
        state = self.deployment.state()
        self.deployment.save(replace(state, marks={**state.marks, lane: "draining"}))
        self.reload()

        def idle() -> bool:
            status = self.status()
            busy = any(backend["in_flight"] for backend in status.get("backends", []) if backend["lane"] == lane)
            return not busy and bool(status or not self.own())

        wait_for(idle, self._drain_timeout())

    def wait_until_left(self, ports: Collection[int]) -> None:
        """For instances that the state no longer names. /status counts by lane, so the kernel is asked instead."""
        self.reload()
        dialled = {f"0100007F:{port:04X}" for port in ports}

        def left() -> bool:
            rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
            return not any(row[2] in dialled and row[3] == ESTABLISHED for row in rows)

        wait_for(left, self._drain_timeout())

    def close(self, seconds: float) -> None:
        """Take no new request, and give the open ones this long. Those that are left then get an error."""

        def running() -> list[Process]:
            return [process for process in self._gateways() if process.running]

        def cut_off() -> bool:
            for process in (left := running()):
                self.runtime.interrupt(process)
            return not left

        for process in running():
            self.runtime.dismiss(process)
        if not wait_for(lambda: not running(), seconds):
            wait_for(cut_off, LAST_WORDS_SECONDS)

    def sweep(self) -> None:
        """Remove the gateways that have finished draining."""
        for process in self._gateways():
            if not process.running and process.name != self.release.gateway.name:
                self.runtime.remove(process)

    def _drain_timeout(self) -> float:
        return self.deployment.catalog(self.release.id).settings.drain_timeout

    def _gateways(self) -> list[Process]:
        return [process for process in self.runtime.processes() if process.lane == GATEWAY]
