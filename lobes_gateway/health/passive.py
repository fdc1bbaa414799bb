"""Passive health: whether requests show that a lane or peer works, is only busy, or fails despite its probes.

A failed request or a long silence proves nothing. It asks for a trial, which is the smallest real request, and the
trial decides. Every method is given the time, so that this module can be tested without a clock.
"""

from dataclasses import dataclass, field
from typing import Protocol

from msgspec import Struct

from lobes_contract.catalog import GatewaySettings
from lobes_gateway.config.callers import Caller

OPENING = 3  # pieces of a stream that an engine may send before its model has done anything
CONFIRMED = 2  # trials that failed in a row


@dataclass(frozen=True, slots=True)
class Thresholds:
    """In seconds. Moving traffic costs little and comes early; a restart costs minutes and comes late."""

    trial: float  # of silence, before a trial
    stall: float  # for the trial's answer, before traffic goes elsewhere
    hang: float  # for the trial's answer, before the target is failing
    down: float  # of failed probes, before a verified lane is down
    idle: float  # without work, before a deployed lane gets a trial

    @staticmethod
    def of(settings: GatewaySettings) -> "Thresholds":
        probe = max(settings.probe_interval, settings.connect_timeout)
        hang = min(24 * probe, settings.read_timeout)
        return Thresholds(trial=2 * probe, stall=probe, hang=hang, down=4 * probe, idle=36 * probe)


class Progress(Protocol):
    role: str
    caller: Caller
    heard: int  # pieces of a streamed reply so far


class OpenRequest(Struct, eq=False):
    """A request that a target has not finished."""

    request: Progress
    began: float
    heard: int  # pieces that show nothing new

    def hedge(self) -> None:
        """Send the request to a replica too, if it may go there."""

    def moved(self) -> bool:
        """Return whether the reply has grown since the last call."""
        before, self.heard = self.heard, max(self.heard, self.request.heard)
        return self.heard > before


@dataclass(slots=True)
class PassiveHealth:
    waits: set[OpenRequest] = field(default_factory=set)
    worked_at: float = 0
    stalled: bool = False  # a trial is overdue
    _passed_at: float = 0
    _wasted: float = 0  # seconds that callers waited, and then left
    _erred: bool = False
    _failed_trials: int = 0
    _error: str = ""
    _suspect_since: float | None = None
    _maybe_queued_at: float = 0
    _hung: bool = False
    _present_at: float | None = None  # since when it has taken trials

    @property
    def failure(self) -> str | None:
        """Why the target is failing, once that is confirmed."""
        if self._hung:
            return "it leaves even the smallest request unanswered"
        return self._error if self._failed_trials >= CONFIRMED else None

    @property
    def avoided(self) -> bool:
        return self.stalled or self._hung or self._failed_trials > 0

    def worked(self, now: float) -> None:
        """Note that the engine is working, so its silence is not a hang."""
        self.worked_at, self._wasted, self._suspect_since = now, 0, None
        self.stalled = self._hung = False

    def answered(self, now: float) -> None:
        self.worked(now)
        self._erred, self._failed_trials = False, 0

    def erred(self) -> None:
        self._erred = True

    def abandoned(self, wait: OpenRequest, now: float) -> None:
        if wait.moved():
            self.answered(now)
        else:
            self._wasted += self._silence(wait, now)

    def trial_passed(self, now: float) -> None:
        self.answered(now)
        self._passed_at = now

    def trial_failed(self, error: str) -> None:
        self._failed_trials, self._error, self._suspect_since = self._failed_trials + 1, error, None

    def pause(self) -> None:
        """Forget any suspicion while the target takes no trials. The results of earlier trials are kept."""
        self._wasted, self._suspect_since, self._present_at = 0, None, None
        self.stalled = self._erred = False

    def check_streams(self, now: float) -> None:
        """Count any stream that has grown as an answer."""
        if sum(wait.moved() for wait in self.waits):
            self.answered(now)

    def review(self, now: float, thresholds: Thresholds, *, counts_work: bool, deployed: bool = False) -> bool:
        """Return whether a trial is due.

        `counts_work`: the engine has counters that would show it working. `deployed`: lobes runs it, so it is also
        tried when idle. An adopted server may bill for a request, or load a model for it.
        """
        if self._present_at is None:
            self._present_at = now
        if self._suspect_since is None:
            silence = self._wasted + max((self._silence(wait, now) for wait in self.waits), default=0)
            idle = deployed and now - max(self.worked_at, self._present_at) >= thresholds.idle
            if not (self._erred or self.avoided or idle or silence >= thresholds.trial):
                return False
            self._suspect_since = now
        if not counts_work and any(wait.began < self._suspect_since for wait in self.waits):
            self._maybe_queued_at = now  # the trial may be queued behind a long request
        self.stalled |= now - self._suspect_since >= thresholds.stall
        self._hung |= now - max(self._suspect_since, self._maybe_queued_at) >= thresholds.hang
        return True

    def unanswered(self, now: float, thresholds: Thresholds) -> list[OpenRequest]:
        """Return the open requests that have been silent for long enough to cause a trial."""
        return [wait for wait in self.waits if now - wait.began >= thresholds.trial]

    def _silence(self, wait: OpenRequest, now: float) -> float:
        # A request that a trial has overtaken is just a long one.
        return now - max(wait.began, self.worked_at) if wait.began > self._passed_at else 0
