"""The life of an instance, for a deploy and the keeper alike: it is a candidate until it is verified and admitted."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agent import http, logs, weights
from agent.deployment import Deployment, changed
from agent.errors import StepFailed
from agent.gateway_control import GatewayControl
from agent.rollout.decide import Present
from agent.runtimes.base import STOP_SECONDS, Process
from agent.verify import verify
from contract.release import GATEWAY, Manifest
from contract.state import Instance, Mark, Trouble

BRIEFEST_PAUSE = 0.01  # between health checks. It grows with the wait, and so adds a hundredth to a start at most.
LIFE_SECONDS = 0.5  # between looks at whether a starting instance has died, which are costly


class Instances:
    def __init__(self, deployment: Deployment, release: Manifest) -> None:
        self.deployment, self.release = deployment, release
        self.runtime, self.gateway = deployment.runtime(release), GatewayControl(deployment, release)

    def processes(self) -> dict[str, Process]:
        return {process.name: process for process in self.runtime.processes() if process.lane != GATEWAY}

    def present(self) -> dict[str, Present]:
        state, processes, backends = self.deployment.state(), self.processes(), self.gateway.backends()
        on_demand = {lane for lane, instance in state.instances.items() if instance.lane.on_demand}
        on_demand -= self.release.lanes.keys()
        on_demand |= {lane for lane, service in self.release.lanes.items() if service.on_demand}

        def look(lane: str, instance: Instance) -> Present:
            process, started = running(processes, instance), self.deployment.find(instance.release)
            backend, mark = backends.get(lane, {}), state.marks.get(lane)
            failing = backend.get("health") == "failing"
            sound = not state.troubles.get(lane, Trouble()).streak
            return Present(
                port=instance.port,
                share=started.lanes[lane].share if process and started else 0,
                gpus=started.lanes[lane].gpus if started else (),
                serving=bool(process) and mark is None and not failing and http.healthy(instance.port),
                current=self.deployment.is_current(lane, instance, self.release) and not (process and process.orphan),
                on_demand=lane in on_demand,
                resting=lane in on_demand and mark in ("asleep", "draining") and sound,
                idle=0 if backend.get("in_flight") else backend.get("idle_seconds") or math.inf,
            )

        return {lane: look(lane, instance) for lane, instance in state.instances.items()}

    def nominate(self, lane: str, candidate: Instance | None) -> None:
        state = self.deployment.state()
        self.deployment.save(replace(state, candidates=changed(state.candidates, lane, candidate)))

    def withdraw(self, lane: str, seconds: int = STOP_SECONDS) -> None:
        """Stop the lane's candidate, and keep its log."""
        if process := self.processes().get(self._candidate(lane).name):
            self.runtime.stop(process, seconds)
        self.nominate(lane, None)

    def start(self, lane: str, tries: int, resume: bool = False) -> bool:
        """Start the lane's candidate, unless it runs, and wait until it is healthy. Returns whether it was started.

        `resume` says that what the runtime has stopped under the candidate's name had the same port.
        """
        candidate = self._candidate(lane)
        release = self.deployment.release(candidate.release)
        started = False
        for _ in range(tries):
            processes = self.processes()
            if not running(processes, candidate):
                started, stopped = True, processes.get(candidate.name)
                weights.make_current(release, release.lanes[lane])
                if resume and stopped and stopped.digest == candidate.digest:
                    self.runtime.resume(stopped)
                else:
                    text = self.deployment.service_file(release)
                    self.runtime.start(text, release.lanes[lane], candidate.name, candidate.port)
            up = self._comes_up(lane, candidate, release.start_timeout)
            # What answers may be a stranger on its port, unless that has just been found free.
            if up and (resume or running(self.processes(), candidate)):
                return started
        raise self._failure(candidate, f"{lane} died while starting.")

    def _comes_up(self, lane: str, candidate: Instance, seconds: float) -> bool:
        began = looked = time.monotonic()
        while not http.healthy(candidate.port):
            waited = time.monotonic() - began
            if waited > seconds:
                raise self._failure(candidate, f"{lane} was not healthy after {seconds:g} s.")
            if time.monotonic() - looked > LIFE_SECONDS:
                if not running(self.processes(), candidate):
                    return False
                looked = time.monotonic()
            time.sleep(min(max(waited / 100, BRIEFEST_PAUSE), 1))
        return True

    def verify(self, lane: str) -> None:
        candidate = self._candidate(lane)
        try:
            verify(candidate.lane, self.deployment.release(candidate.release).lanes[lane])
        except StepFailed as failure:
            raise self._failure(candidate, f"{lane} is healthy but cannot answer: {failure}.") from None

    def promote(self, lane: str, mark: Mark | None = None) -> None:
        """Make the lane's candidate the instance that its requests go to."""
        state = self.deployment.state()
        self.deployment.save(
            replace(
                state,
                instances=changed(state.instances, lane, self._candidate(lane)),
                candidates=changed(state.candidates, lane, None),
                marks=changed(state.marks, lane, mark),
            )
        )

    def admit(self, lane: str, asleep: bool = False) -> None:
        """Promote the lane's candidate, and stop the instance that had its requests once they have ended."""
        replaced, candidate = self.deployment.state().instances.get(lane), self._candidate(lane)
        if asleep and (process := running(self.processes(), candidate)):
            self.runtime.stop(process)
        self.promote(lane, "asleep" if asleep else None)
        self.gateway.wait_until_left([replaced.port] if replaced and replaced.port != candidate.port else [])
        self.remove_strays()

    def put_to_sleep(self, lane: str, seconds: int = STOP_SECONDS) -> None:
        """For an on-demand lane that has no open request, and gets no new one."""
        if process := running(self.processes(), self.deployment.state().instances[lane]):
            self.runtime.stop(process, seconds)
        self.deployment.mark(lane, "asleep")

    def uncache(self) -> None:
        """Stands in for dropping the page cache, which needs root: most of it is weights."""
        if not self.release.drop_caches:
            return
        fetched = Path(self.release.hf_cache).expanduser().glob("hub/*/blobs/*")
        local = [Path(path) for service in self.release.services for path in service.paths]
        # A split GGUF is named by its first file.
        beside = (file for path in local for file in (path.parent.glob("*.gguf") if path.is_file() else path.glob("*")))
        for path in (*fetched, *beside):
            with suppress(OSError), path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def drop(self, lanes: list[str]) -> None:
        """Take these lanes out of the state, and stop them once their requests have ended."""
        state = self.deployment.state()
        kept = {lane: instance for lane, instance in state.instances.items() if lane not in lanes}
        self.deployment.save(replace(state, instances=kept))
        self.gateway.wait_until_left([state.instances[lane].port for lane in lanes])
        self.remove_strays()

    def remove_strays(self) -> None:
        state = self.deployment.state()
        known = {(each.name, each.digest) for each in (*state.instances.values(), *state.candidates.values())}
        for process in self.processes().values():
            if (process.name, process.digest) not in known:
                self.runtime.remove(process)

    def _candidate(self, lane: str) -> Instance:
        if candidate := self.deployment.state().candidates.get(lane):
            return candidate
        raise StepFailed(f"the new instance of {lane} has gone, as after a reboot. Deploy again.")

    def _failure(self, candidate: Instance, what: str) -> StepFailed:
        return StepFailed(f"{what} Its log ends:\n{logs.tail(self.runtime, candidate.name)}")


def running(processes: Mapping[str, Process], instance: Instance) -> Process | None:
    process = processes.get(instance.name)
    return process if process and process.running and process.digest == instance.digest else None
