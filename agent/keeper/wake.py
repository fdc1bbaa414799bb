"""The keeper's process for on-demand lanes: it looks, asks `schedule`, and acts.

It stays in memory, since starting Python would take as long as a small model's load.
"""

from __future__ import annotations

import select
import socket
import sys
import time
from dataclasses import replace

from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.files import DOWN
from agent.instances import Instances
from agent.keeper import pauses
from agent.keeper.guard import log
from agent.keeper.schedule import Phase, Tenant, crowded, schedule
from agent.keeper.troubles import Troubles
from agent.keeper.waiters import Waiters
from agent.rollout import lanes
from contract.release import Manifest, Service
from contract.state import Instance, Mark
from contract.stored import Json

NUDGED_SECONDS = 0.01  # for a gateway to read the state
BUSY_SECONDS = 0.1  # between turns while a lane is waited for, or closed
IDLE_SECONDS = 5
LEAST_PAUSE = 5  # after a start that failed, so that every gateway sees it
PHASES: dict[Mark | None, Phase] = {None: "awake", "draining": "closed", "asleep": "asleep", "verifying": "asleep"}


def main(deployment: Deployment) -> None:
    """`watch` keeps the socket, and passes it as the input, so a want outlives a restart of this process."""
    waiters = Waiters(socket.socket(fileno=sys.stdin.fileno()))
    used_at: dict[str, float] = {}
    while True:
        with deployment.locked():
            live = deployment.live()
            if _watch_has_gone() or live is None or (deployment.root / DOWN).exists():
                return
            try:
                turn = Turn(deployment, live, waiters, used_at)
                if not turn.on_demand and not any(service.on_demand for service in live.services):
                    return
                pause = turn.run()
            except (StepFailed, OSError) as failure:  # as while Docker restarts
                log(str(failure))
                pause = None
        if pause is None:
            time.sleep(IDLE_SECONDS)
        else:
            waiters.wait(pause)


def _watch_has_gone() -> bool:
    """It holds the other end of the output. The parent's id would not tell, since a watch may become the guard."""
    return bool(select.select([sys.stdout], [], [], 0)[0])


class Turn:
    def __init__(self, deployment: Deployment, live: Manifest, waiters: Waiters, used_at: dict[str, float]) -> None:
        self.deployment, self.live, self.waiters, self.used_at = deployment, live, waiters, used_at
        self.instances, self.troubles = Instances(deployment, live), Troubles(deployment)
        self.state, self.on_demand = deployment.state(), deployment.on_demand()

    def run(self) -> float:
        """Returns the seconds until the next turn is due."""
        # In this order: a gateway withdraws a want only once it counts the waiters as open requests.
        queue = self.waiters.queue()
        status = self.instances.gateway.status() if self._phases("awake", "closed") else {}
        has_read = self.instances.gateway.has_read_state(status)
        tenants, state = self._tenants(status), self.state
        fixed = [self._service(lane, candidate) for lane, candidate in state.candidates.items()]
        fixed += [
            self._service(lane, instance)
            for lane, instance in state.instances.items()
            if lane not in tenants and state.marks.get(lane) not in ("stopped", "asleep")
        ]
        failed = {lane for lane in tenants if lane in state.troubles and state.troubles[lane].crashed}
        queue, hopeless = [lane for lane in queue if lane in tenants.keys() - failed], failed.intersection(queue)
        decision = schedule(self.live.ceiling, fixed, tenants, queue)

        opened = {lane for lane, tenant in tenants.items() if tenant.phase == "closed"} - decision.closed
        marks = {lane: mark for lane, mark in state.marks.items() if lane not in opened}
        marks |= dict.fromkeys(sorted(decision.closed), "draining")
        noted = replace(state, marks=marks, crowded=crowded(self.live.ceiling, fixed, tenants))
        if marks != state.marks or (noted != state and not decision.wake and not decision.stop):
            self.deployment.save(noted)
            self.waiters.nudge()
        # Its count of a closed lane's requests is final only once it, and so the gateways that it replaced, know that.
        stop = sorted(decision.stop) if has_read and marks == state.marks else []
        for lane in stop:
            self.instances.put_to_sleep(lane)
            log(f"{lane} is asleep.")
        if decision.wake:
            self._wake(decision.wake)
        for lane in failed - hopeless:
            self._pardon(lane)

        if stop or decision.wake:
            return 0
        if marks != state.marks:
            return NUDGED_SECONDS
        if queue or decision.closed:
            return BUSY_SECONDS
        left = [
            each.idle_timeout - each.idle for each in tenants.values() if each.phase == "awake" and each.idle_timeout
        ]
        return max(min([IDLE_SECONDS, *left]), BUSY_SECONDS)

    def _phases(self, *wanted: Phase) -> dict[str, Phase]:
        """A lane that is stopped, or that a deploy is starting, is in none."""
        state = self.state
        ours = (lane for lane in self.on_demand if lane in state.instances and lane not in state.candidates)
        return {lane: phase for lane in ours if (phase := PHASES.get(state.marks.get(lane))) in wanted and phase}

    def _tenants(self, status: Json) -> dict[str, Tenant]:
        backends, now = {each["lane"]: each for each in status.get("backends", [])}, time.monotonic()
        used_before, found = self.used_at.copy(), {}
        self.used_at.clear()
        for lane, phase in self._phases("asleep", "awake", "closed").items():
            busy = phase != "asleep" and (lane not in backends or backends[lane]["in_flight"] > 0)
            if phase != "asleep":
                # A new gateway knows of no earlier use, and a lane that has just started counts as used.
                idle, known = 0 if busy else backends[lane].get("idle_seconds"), used_before.get(lane, now)
                self.used_at[lane] = known if idle is None else max(known, now - idle)
            service = self._service(lane, self.state.instances[lane])
            found[lane] = Tenant(
                share=service.share,
                gpus=service.gpus,
                phase=phase,
                busy=busy,
                idle=now - self.used_at.get(lane, now),
                idle_timeout=self.on_demand[lane].idle_timeout,
            )
        return found

    def _service(self, lane: str, instance: Instance) -> Service:
        return self.deployment.describing(lane, instance, self.live).lanes[lane]

    def _wake(self, lane: str) -> None:
        """It was verified when it was deployed, so a passed health check is enough."""
        began, port = time.monotonic(), self.state.instances[lane].port
        try:
            kept_its_port = lanes.nominate_in_place(self.deployment, self.live, lane).port == port
            self.instances.uncache()
            self.instances.start(lane, tries=1, resume=kept_its_port and not self.troubles.of(lane).streak)
        except (StepFailed, OSError) as failure:
            self.troubles.fail_to_start(lane, str(failure))
            self.deployment.mark(lane, "asleep")
            if lane in self.deployment.state().candidates:
                self.instances.withdraw(lane)
            self.waiters.nudge()
            return
        self.instances.promote(lane)
        self.waiters.nudge()
        log(f"{lane} woke in {time.monotonic() - began:.1f} s.")
        self.troubles.clear_streak(lane)

    def _pardon(self, lane: str) -> None:
        """After its pause, the next request may start it again. Nothing else does."""
        trouble, now = self.state.troubles[lane], time.time()
        if not pauses.left(trouble, now) and abs(now - trouble.at) >= LEAST_PAUSE:
            self.troubles.recover(lane)
