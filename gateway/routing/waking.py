"""One request's wait for an on-demand lane of this host."""

import asyncio
import time

from gateway.config.table import Target
from gateway.server.call import Call
from gateway.upstream.trials import TRIAL


class Waking:
    __slots__ = ("_call", "_since", "_unheard", "lane")

    def __init__(self, call: Call) -> None:
        self._call, self._since, self._unheard = call, 0.0, False
        self.lane: str | None = None  # that the keeper has been told of

    def may_wait(self, target: Target) -> bool:
        self._unheard |= self._call.gateway.wants.of(target.lane).unheard
        return not self._unheard and not is_trial(self._call)

    def wait_for(self, lane: str | None) -> None:
        if lane == self.lane:
            return
        gateway, now = self._call.gateway, time.monotonic()
        if self.lane:
            gateway.wants.remove(self.lane)
            gateway.metrics.waits[self.lane,].add(now - self._since)
        if lane:
            gateway.wants.add(lane)
        self.lane, self._since = lane, now

    def outlast(self, seconds: float) -> None:
        """For a caller who is told to come back: the lane goes on waking for that long."""
        if self.lane:
            wants = self._call.gateway.wants
            wants.add(self.lane)
            asyncio.get_running_loop().call_later(seconds, wants.remove, self.lane)

    def why_away(self, target: Target) -> str | None:
        """As of now, since much may have happened after the request first found it away."""
        known = self._call.gateway.monitor.lane(target)
        if known.cannot_wake:
            return f"it could not start ({known.trouble.reason.rstrip('.')}); `lobesctl logs {target.lane}` says why"
        if known.wakeable:
            return f"it is {known.health}{', and no keeper runs there to wake it' if self._unheard else ''}"
        return None


def is_trial(call: Call) -> bool:
    """A peer's, which neither wakes a lane nor keeps it awake."""
    return call.marker is not None and call.request.headers.get("User-Agent") == TRIAL
