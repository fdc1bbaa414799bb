"""The host's own gateway, as a rollout sees it: told through its config folder, and asked through /status."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from agent import http
from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.files import CATALOG, KEYS, MARKS, Json, sha256
from agent.runtime import Process
from agent.shell import wait_for
from contract.release import GATEWAY, Manifest

START_SECONDS = 60


class GatewayControl:
    def __init__(self, deployment: Deployment, release: Manifest) -> None:
        self.deployment, self.release, self.runtime = deployment, release, deployment.runtime(release)
        self.url = http.loopback(release.port)

    @property
    def key(self) -> str | None:
        return next(iter(self.deployment.keys().get("own", [])), None)

    def status(self) -> Json:
        status = http.request(f"{self.url}/status", self.key).json()
        return status if isinstance(status, dict) else {}

    def is_current(self) -> bool:
        return self.status().get("instance") == self.release.gateway.name

    def ensure(self) -> bool:
        """Run the release's gateway. It takes the sockets over from any other, which then finishes its requests."""
        service = self.release.gateway
        if self._own() and wait_for(lambda: "instance" in self.status(), http.PROBE_SECONDS) and self.is_current():
            return False
        if own := self._own():  # hung, or handed over to a gateway that is now being rolled back
            self.runtime.dismiss(own)
            wait_for(lambda: not self._own(), self._drain_timeout() if self.status() else 0)
            self.runtime.remove(own)
        self.runtime.start(service)
        wait_for(lambda: self.is_current() or not self._own(), START_SECONDS)
        if not self.is_current():
            log = self.runtime.log(service)
            for process in self._gateways():
                if process.name == service.name:
                    self.runtime.remove(process)
            raise StepFailed(f"the gateway did not start on port {self.release.port}. Its log ends:\n{log}")
        for process in self._others():
            self.runtime.dismiss(process)
        return True

    def reload(self) -> None:
        """Wait until the gateway, if one runs, has loaded what is in its config folder now."""
        paths = {Path(name).name: self.deployment.root / name for name in (CATALOG, KEYS, MARKS)}
        on_disk = {name: sha256(path) for name, path in paths.items() if path.exists()}

        def loaded() -> bool:
            status = self.status()
            return status["config"]["files"] == on_disk if status else not self._own()

        if not wait_for(loaded, START_SECONDS):
            cause = self.status().get("config", {}).get("error") or self.runtime.log(self.release.gateway)
            raise StepFailed(f"the gateway did not load its new configuration: {cause}")

    def drain(self, lanes: Collection[str]) -> None:
        """Send the lanes no new request, and wait for those that are open, up to `drain_timeout`."""
        for lane in lanes:
            self.deployment.mark(lane, "draining")
        self.reload()

        def idle() -> bool:
            status = self.status()
            busy = any(backend["in_flight"] for backend in status.get("backends", []) if backend["lane"] in lanes)
            return not busy and bool(status or not self._own())

        if lanes:
            wait_for(idle, self._drain_timeout())

    def sweep(self) -> None:
        """Remove the gateways that have finished draining."""
        for process in self._gateways():
            if not process.running:
                self.runtime.remove(process)

    def _drain_timeout(self) -> float:
        return float(self.deployment.catalog()["settings"]["drain_timeout"])

    def _gateways(self) -> list[Process]:
        return [process for process in self.runtime.processes() if process.lane == GATEWAY]

    def _own(self) -> Process | None:
        return next((p for p in self._gateways() if p.running and p.name == self.release.gateway.name), None)

    def _others(self) -> list[Process]:
        return [p for p in self._gateways() if p.running and p.name != self.release.gateway.name]
