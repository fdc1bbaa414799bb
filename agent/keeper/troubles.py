"""The keeper's notes on what failed, in the state and in its log."""

from __future__ import annotations

import time
from dataclasses import replace

from agent.deployment import Deployment, changed
from agent.keeper import pauses
from agent.keeper.guard import log
from contract.state import Trouble


class Troubles:
    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment

    def of(self, lane: str) -> Trouble:
        return self.deployment.state().troubles.get(lane, Trouble())

    def fail(self, lane: str, reason: str, crashed: bool = True) -> None:
        self._note(lane, replace(self._failed(lane, reason), crashed=crashed))

    def fail_to_start(self, lane: str, reason: str) -> None:
        trouble = self._failed(lane, reason)
        self._note(lane, replace(trouble, failed_starts=trouble.failed_starts + 1))

    def put_down(self, lane: str, reason: str) -> None:
        """For an on-demand lane that has failed while awake: the next request may start it at once."""
        self._note(lane, replace(pauses.restarted(self._failed(lane, reason), time.time()), streak=0))

    def recover(self, lane: str) -> None:
        self._note(lane, pauses.restarted(self.of(lane), time.time()))

    def clear_streak(self, lane: str) -> None:
        if (trouble := self.of(lane)).streak:
            self._note(lane, replace(trouble, streak=0))

    def _failed(self, lane: str, reason: str) -> Trouble:
        log(f"{lane}: {reason}")
        return pauses.failed(self.of(lane), reason.partition("\n")[0].removesuffix(" Its log ends:"), time.time())

    def _note(self, lane: str, trouble: Trouble) -> None:
        state = self.deployment.state()
        noted = changed(state.troubles, lane, trouble if trouble != Trouble() else None)
        self.deployment.save(replace(state, troubles=noted))
