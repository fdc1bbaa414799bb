"""One round of the keeper: find what is wrong, and start at most one lane."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from functools import partial

from agent import http, lease
from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.files import DOWN, STATE
from agent.gateway_control import GatewayControl
from agent.instances import Instances, running
from agent.keeper import pauses
from agent.keeper.guard import log
from agent.keeper.power_cut import go_back
from agent.keeper.troubles import Troubles
from agent.rollout import lanes
from agent.runtimes.base import Process
from agent.shell import wait_for
from contract.release import GATEWAY, Manifest
from contract.state import Instance, Mark, Trouble
from contract.stored import Json

IDLE_SECONDS = 600  # between rounds while nothing changes
DEPLOY_SECONDS = 15  # between rounds while a deploy has the host
RETRY_SECONDS = 5
GATEWAY_PAUSE = 15  # at most, since a gateway is cheap to start
HUNG_SECONDS = 3  # for a process that is known not to answer, before it is killed
UNKNOWN = ("unknown", None)  # the health of a lane that the gateway does not report, and the reason


def main(deployment: Deployment) -> None:
    """Prints what `watch` is to look at. The key goes through a pipe, and nowhere else."""
    with deployment.locked():
        if (live := deployment.live()) is None or (deployment.root / DOWN).exists():
            return
        try:
            print(json.dumps(_orders(deployment, Round(deployment, live).run())))
        except (StepFailed, OSError) as failure:  # as while Docker restarts
            log(str(failure))


def _orders(deployment: Deployment, again_in: float) -> Json:
    live, state = deployment.live(), deployment.state()
    assert live
    gateway = GatewayControl(deployment, live)
    status = gateway.status()
    healthy = {each["lane"] for each in status.get("backends", []) if each["health"] == "ok"} & state.instances.keys()
    waiting = {lane for lane, trouble in state.troubles.items() if trouble.crashed} | state.marks.keys()
    unsure = not status or state.instances.keys() - healthy - waiting
    return {
        "again_in": min(again_in, RETRY_SECONDS) if unsure else again_in,
        "state": STATE,
        "written": (deployment.root / STATE).stat().st_mtime_ns,
        "daemon": gateway.runtime.daemon(),
        "port": live.port if status else None,
        "key": gateway.key or "",
        "healthy": sorted(healthy),
        "on_demand": bool(deployment.on_demand()) or any(service.on_demand for service in live.services),
    }


class Round:
    def __init__(self, deployment: Deployment, live: Manifest) -> None:
        self.deployment, self.live, self.instances = deployment, live, Instances(deployment, live)
        self.deploying = lease.current(deployment) is not None
        self.troubles, self.on_demand = Troubles(deployment), deployment.on_demand()

    def run(self) -> float:
        """Returns the seconds until the next round is due."""
        state = self.deployment.state()
        self.deployment.save(state)  # which mends the gateway's folder
        # Going back would replace the keys that a new deploy has staged.
        if state.held and state.held.boot != lease.this_boot() and not self.deploying:
            go_back(self.deployment, self.live, state.held.boot)
            return 0
        waits = [self._gateway(), DEPLOY_SECONDS if self.deploying else IDLE_SECONDS]
        gateway_is_next = waits[0] <= pauses.WORTH_WAITING and not self.troubles.of(GATEWAY).failed_starts
        if gateway_is_next or (self.deploying and state.candidates):
            return min(waits)
        self._stop_the_sick()

        state, now, processes = self.deployment.state(), time.time(), self.instances.processes()
        troubles = {lane: state.troubles.get(lane, Trouble()) for lane in (*self.live.lanes, *state.instances)}
        # A start may take many minutes to fail, so a lane whose start has failed goes after the others.
        for lane in sorted(troubles, key=lambda lane: troubles[lane].failed_starts):
            instance, mark = state.instances.get(lane), state.marks.get(lane)
            if instance is None or lane in self.on_demand or mark == "stopped":
                continue
            if mark and state.held and self.deploying:
                continue
            process = running(processes, instance)
            if process and not (process.orphan and state.held is None):
                continue
            waits.append(pauses.left(troubles[lane], now))
            if not waits[-1]:
                self._start(lane, instance, orphan=process is not None)
            if waits[-1] <= pauses.WORTH_WAITING:
                break
        return min(waits)

    def _gateway(self) -> float:
        gateway = self.instances.gateway
        own = gateway.own()
        # Docker and supervisord restart a gateway too, so one that runs may only have just begun.
        answers = wait_for(lambda: http.healthy(self.live.port), http.PROBE_SECONDS if own else 0)
        if not answers or (own and own.orphan):
            if not self.troubles.of(GATEWAY).crashed:
                self.troubles.fail(GATEWAY, "it lost its supervisord" if answers else "it did not answer")
            if own and not answers:  # before the pause, since callers and peers wait on a hung one
                self.instances.runtime.stop(own, HUNG_SECONDS)
            if wait := pauses.left(self.troubles.of(GATEWAY), time.time(), longest=GATEWAY_PAUSE):
                return wait
            try:
                gateway.ensure()
            except StepFailed as failure:
                self.troubles.fail_to_start(GATEWAY, str(failure))
                return RETRY_SECONDS
        if self.troubles.of(GATEWAY).crashed:
            self._recover(GATEWAY)
        return IDLE_SECONDS

    def _stop_the_sick(self) -> None:
        """All of them before any starts, since an engine sizes its cache by the memory that is free."""
        for lane in self.deployment.state().candidates:
            self._give_up(lane, "its start was cut short")
        state, processes, health = self.deployment.state(), self.instances.processes(), self.instances.gateway.health()
        for lane, instance in state.instances.items():
            mark, process, seen = state.marks.get(lane), processes.get(instance.name), health.get(lane, UNKNOWN)
            if lane in self.on_demand and mark != "stopped":
                if mark != "asleep" or (process and process.running):
                    self._settle(lane, mark, partial(_sickness, instance, process, *seen))
                continue
            if mark == "draining":  # whoever drained it has gone
                self.deployment.mark(lane, mark := None)
            if mark is None and not self.troubles.of(lane).crashed:
                if not (reason := _sickness(instance, process, *seen)):
                    continue
                self.troubles.fail(lane, reason)
            if process and process.running:
                self.instances.runtime.stop(process, HUNG_SECONDS)

    def _settle(self, lane: str, mark: Mark | None, sickness: Callable[[], str | None]) -> None:
        """An on-demand lane is awake and well, or asleep. Only a request starts it."""
        if mark in (None, "draining"):
            if not (reason := sickness()):
                return
            self.troubles.put_down(lane, reason)
        elif mark == "verifying" and self.deploying:
            return
        self.instances.put_to_sleep(lane, HUNG_SECONDS)

    def _start(self, lane: str, instance: Instance, orphan: bool) -> None:
        self.instances.uncache()
        if orphan:
            self.troubles.fail(lane, "it lost its supervisord", crashed=False)
            lanes.make_room(self.deployment, self.deployment.describing(lane, instance, self.live).id, lane)
        else:
            self.deployment.mark(lane, "verifying")
            lanes.nominate_in_place(self.deployment, self.live, lane)
        try:
            self.instances.start(lane, tries=1)
            self.instances.verify(lane)
        except StepFailed as failure:
            self._give_up(lane, str(failure))
            return
        self._recover(lane)
        self.instances.admit(lane)

    def _recover(self, lane: str) -> None:
        log(f"{lane} is up.")
        self.troubles.recover(lane)

    def _give_up(self, lane: str, reason: str) -> None:
        self.instances.withdraw(lane, HUNG_SECONDS)
        instance = self.deployment.state().instances.get(lane)
        if instance and lane in self.on_demand:
            return  # it counts as asleep, and those who wait for it wake it again
        if instance and (process := running(self.instances.processes(), instance)):
            if not process.orphan:
                return  # it started beside one that still serves
            self.instances.runtime.stop(process)  # which may be what holds the memory
        self.troubles.fail_to_start(lane, reason)
        if self.deployment.state().marks.get(lane) != "stopped":
            self.deployment.mark(lane, None)


def _sickness(instance: Instance, process: Process | None, health: str, reason: str | None) -> str | None:
    if process is None or process.digest != instance.digest:
        return "it was not running"
    if not process.running:
        return "it ran out of memory" if process.killed_for_memory else f"it {process.state}"
    if health == "failing":
        return reason or "it did not answer requests"
    # One that drains is at work, and may be too busy for a probe. If it hangs, its requests time out.
    if health not in ("ok", "suspect", "draining") and not http.healthy(instance.port):
        return reason or "it did not answer its health check"
    return None
