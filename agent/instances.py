"""The life of an instance, for a deploy and the keeper alike: it is a candidate until it is verified and admitted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from agent import http, logs, weights
from agent.deployment import Deployment, changed
from agent.errors import StepFailed
from agent.gateway_control import GatewayControl
from agent.rollout.decide import Present
from agent.runtimes.base import Process
from agent.shell import wait_for
from agent.verify import verify
from contract.release import GATEWAY, Manifest
from contract.state import Instance


class Instances:
    def __init__(self, deployment: Deployment, release: Manifest) -> None:
        self.deployment, self.release = deployment, release
        self.runtime, self.gateway = deployment.runtime(release), GatewayControl(deployment, release)

    def processes(self) -> dict[str, Process]:
        return {process.name: process for process in self.runtime.processes() if process.lane != GATEWAY}

    def present(self) -> dict[str, Present]:
        state, processes, health = self.deployment.state(), self.processes(), self.gateway.health()

        def look(lane: str, instance: Instance) -> Present:
            process, started = running(processes, instance), self.deployment.find(instance.release)
            failing = lane in health and health[lane][0] == "failing"
            return Present(
                port=instance.port,
                share=started.lanes[lane].share if process and started else 0,
                serving=bool(process) and lane not in state.marks and not failing and http.healthy(instance.port),
                current=self.deployment.is_current(lane, instance, self.release) and not (process and process.orphan),
            )

        return {lane: look(lane, instance) for lane, instance in state.instances.items()}

    def nominate(self, lane: str, candidate: Instance | None) -> None:
        state = self.deployment.state()
        self.deployment.save(replace(state, candidates=changed(state.candidates, lane, candidate)))

    def start(self, lane: str, tries: int) -> bool:
        """Start the lane's candidate, unless it runs, and wait until it is healthy. Returns whether it was started."""
        candidate = self._candidate(lane)
        release = self.deployment.release(candidate.release)

        def died() -> bool:
            return not running(self.processes(), candidate)

        started = False
        for _ in range(tries):
            if died():
                text = self.deployment.service_file(release)
                weights.make_current(release, release.lanes[lane])
                self.runtime.start(text, release.lanes[lane], candidate.name, candidate.port)
                started = True
            in_time = wait_for(lambda: http.healthy(candidate.port) or died(), release.start_timeout)
            if not in_time:
                raise self._failure(candidate, f"{lane} was not healthy after {release.start_timeout:g} s.")
            if not died():
                return started
        raise self._failure(candidate, f"{lane} died while starting.")

    def verify(self, lane: str) -> None:
        candidate = self._candidate(lane)
        try:
            verify(candidate.lane, self.deployment.release(candidate.release).lanes[lane])
        except StepFailed as failure:
            raise self._failure(candidate, f"{lane} is healthy but cannot answer: {failure}.") from None

    def admit(self, lane: str) -> None:
        """Send the lane's requests to its candidate, and stop the instance that had them once they have ended."""
        state, candidate = self.deployment.state(), self._candidate(lane)
        replaced = state.instances.get(lane)
        self.deployment.save(
            replace(
                state,
                instances=changed(state.instances, lane, candidate),
                candidates=changed(state.candidates, lane, None),
                marks=changed(state.marks, lane, None),
            )
        )
        self.gateway.wait_until_left([replaced.port] if replaced and replaced.port != candidate.port else [])
        self.remove_strays()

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
