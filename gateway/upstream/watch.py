"""What requests show of one lane or peer: whether it works, is only busy, or fails though it passes its probes.

A failed request or a long silence proves nothing. It asks for a trial, which is the smallest real request, and the
trial decides. Every method is given the time, so that this module can be tested without a clock.
"""

from dataclasses import dataclass, field
from typing import Protocol

from contract.catalog import GatewaySettings

OPENING = 3  # pieces of a stream that an engine may send before its model has done anything
CONFIRMED = 2  # trials that failed in a row


@dataclass(frozen=True, slots=True)
class Patience:
    """In seconds. Moving traffic costs little and comes early; a restart costs minutes and comes late."""

    trial: float  # of silence, before a trial
    stall: float  # for the trial's answer, before traffic goes elsewhere
    hang: float  # for the trial's answer, before the target is failing
    down: float  # of failed probes, before a verified lane is down

    @staticmethod
    def of(settings: GatewaySettings) -> "Patience":
        probe = max(settings.probe_interval, settings.connect_timeout)
        return Patience(trial=2 * probe, stall=probe, hang=min(24 * probe, settings.read_timeout), down=4 * probe)


class Caller(Protocol):
    heard: int  # pieces of a streamed reply so far


@dataclass(slots=True, eq=False)
class Wait:
    """An open request."""

    caller: Caller
    began: float
    heard: int = OPENING

    def moved(self) -> bool:
        """Whether its reply has grown since this was last asked."""
        before, self.heard = self.heard, max(self.heard, self.caller.heard)
        return self.heard > before


@dataclass(slots=True)
class Watch:
    waits: set[Wait] = field(default_factory=set)
    worked_at: float = 0
    stalled: bool = False  # a trial is overdue
    _passed_at: float = 0
    _wasted: float = 0  # seconds that callers waited, and then left
    _erred: bool = False
    _failed_trials: int = 0
    _error: str = ""
    _doubted_at: float | None = None
    _excused_at: float = 0
    _hung: bool = False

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
        """The engine is busy with something, so its silence is no hang."""
        self.worked_at, self._wasted, self._doubted_at = now, 0, None
        self.stalled = self._hung = False

    def answered(self, now: float) -> None:
        self.worked(now)
        self._erred, self._failed_trials = False, 0

    def erred(self) -> None:
        self._erred = True

    def abandoned(self, wait: Wait, now: float) -> None:
        if wait.moved():
            self.answered(now)
        else:
            self._wasted += self._silence(wait, now)

    def trial_passed(self, now: float) -> None:
        self.answered(now)
        self._passed_at = now

    def trial_failed(self, error: str) -> None:
        self._failed_trials, self._error, self._doubted_at = self._failed_trials + 1, error, None

    def pause(self) -> None:
        """The target takes no trials now. Only what they have shown is kept."""
        self._wasted, self._doubted_at = 0, None
        self.stalled = self._erred = False

    def listen(self, now: float) -> None:
        """A stream that flows is an answer."""
        if sum(wait.moved() for wait in self.waits):
            self.answered(now)

    def review(self, now: float, patience: Patience, *, counts_work: bool) -> bool:
        """Say whether a trial is due. `counts_work`: the engine has counters that would show it working."""
        if self._doubted_at is None:
            silence = self._wasted + max((self._silence(wait, now) for wait in self.waits), default=0)
            if not (self._erred or self.avoided or silence >= patience.trial):
                return False
            self._doubted_at = now
        if not counts_work and any(wait.began < self._doubted_at for wait in self.waits):
            self._excused_at = now  # the trial may be queued behind a long request
        self.stalled |= now - self._doubted_at >= patience.stall
        self._hung |= now - max(self._doubted_at, self._excused_at) >= patience.hang
        return True

    def _silence(self, wait: Wait, now: float) -> float:
        # A request that a trial has overtaken is just a long one.
        return now - max(wait.began, self.worked_at) if wait.began > self._passed_at else 0
