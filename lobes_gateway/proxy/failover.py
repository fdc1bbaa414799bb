"""What a request does after a target has failed: try another, wait for one that will be back, or give up."""

import asyncio
import time
from contextlib import suppress

from aiohttp import web

from lobes_gateway.config.table import Target
from lobes_gateway.errors import ApiError, unavailable
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.proxy.targets import Targets, set_place
from lobes_gateway.proxy.upstream_failure import AttemptFailed, who
from lobes_gateway.proxy.waking import Waking

MAX_CAUSES = 4  # in one error message


class UnderPressure(AttemptFailed):
    def __init__(self) -> None:
        super().__init__("it is under pressure", temporary=True, engines=0)


class Failover:
    """Goes through the targets in rounds. Between two rounds, the request waits for their health to change."""

    def __init__(self, ctx: RequestContext, targets: Targets, began: float, *, sender_waits: bool) -> None:
        self._ctx, self._targets, self._began, self._sender_waits = ctx, targets, began, sender_waits
        self.failures: dict[tuple[str, str], tuple[Target, AttemptFailed]] = {}  # by the target's key
        self.waking = Waking(ctx)
        self._shed: Target | None = None
        self._begin_round()

    def _begin_round(self) -> None:
        self._order = self._targets.across_reloads()
        self._seen: set[tuple[str, str]] = set()
        self._hold = 0.0  # seconds for which some target is worth waiting
        self._to_wake: str | None = None

    def note(self, target: Target, failure: AttemptFailed) -> None:
        failure.__traceback__ = failure.__context__ = None  # their frames lead back here, and hold the body
        self.failures[target.key] = target, failure
        if isinstance(failure, UnderPressure):
            self._shed = target

    async def next_target(self, failed: Target, *, may_retry: bool) -> Target | None:
        """Return the target to try after `failed`, waiting for one if need be. None means that the request fails."""
        ctx = self._ctx
        # The agent that verifies a lane must see that lane's fault.
        verifies = ctx.override and not failed.host and ctx.gateway.monitor.lane(failed).mark == "verifying"
        if verifies or not may_retry:
            self.waking.wait_for(self._to_wake)
            return None
        self._seen.add(failed.key)
        self._consider_waiting(failed)
        while True:
            target = self._next_in_round()
            if target is not None:
                return target
            self.waking.wait_for(self._to_wake)
            seconds_left = self._began + self._hold - time.monotonic()
            if seconds_left <= 0 or self._shed:
                return None
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds_left):
                    await ctx.gateway.monitor.changed()
            self._begin_round()

    def _next_in_round(self) -> Target | None:
        while target := next(self._order, None):
            if target.key not in self._seen:
                self._seen.add(target.key)
                if self._worth_trying(target):
                    return target
                self._consider_waiting(target)
        return None

    def _worth_trying(self, target: Target) -> bool:
        if self._shed and target.name != self._shed.name:
            return False  # pressure is a reason for a replica to answer, but not for another model
        health = self._ctx.gateway.monitor.of(target)
        if target.key not in self.failures:
            return health.ready or not self._hold
        _, earlier = self.failures[target.key]
        return health.answers and not (health.missed or earlier.engines or earlier.reply is not None)

    def _consider_waiting(self, target: Target) -> None:
        """Extend the hold for a target that failed without running the request, and that will be back."""
        gateway = self._ctx.gateway
        if target.key not in self.failures:
            return
        health, (_, failure) = gateway.monitor.of(target), self.failures[target.key]
        if failure.engines or not health.returning:
            return
        if target.on_demand:
            if self.waking.may_wait(target):
                self._to_wake, self._hold = target.lane, max(self._hold, target.on_demand.hold_timeout)
                if health.wakeable:
                    self._order = iter(())  # the targets after it are a worse choice than waiting
        elif not self._sender_waits:
            self._hold = max(self._hold, gateway.folder.config.settings.hold_timeout or 0, failure.hold)

    def give_up(self, engines: int) -> web.Response:
        """Return a target's own refusal, or raise the error that names each failure."""
        ctx, settings = self._ctx, self._ctx.config.settings
        failures = [(target, self._as_of_now(target, failure)) for target, failure in self.failures.values()]
        self.waking.keep_waking(settings.retry_after)
        if self._shed and not engines:
            set_place(ctx, self._shed)
            raise _busy(ctx)
        for target, failure in reversed(failures):
            if failure.reply is not None:
                set_place(ctx, target)
                return failure.reply
        if peers := [target for target, _ in failures if target.host]:
            set_place(ctx, peers[-1])
        causes = "; ".join(f"{who(ctx, target)}: {failure.cause}" for target, failure in failures[:MAX_CAUSES])
        if any(failure.temporary for _, failure in failures):
            message = f"No answer from {causes}. Retry shortly; if it lasts, run `lobesctl doctor`."
            named = (failure.retry_after for _, failure in failures if failure.retry_after)
            raise unavailable(message, next(named, settings.retry_after))
        message = f"No answer from {causes}. See `lobesctl logs` and `lobesctl doctor`."
        raise ApiError(502, "upstream_unavailable", message)

    def _as_of_now(self, target: Target, failure: AttemptFailed) -> AttemptFailed:
        """Return the failure with its present cause: an on-demand lane may have changed much during the wait."""
        cause = self.waking.why_away(target) if target.on_demand and not failure.engines else None
        return AttemptFailed(cause, temporary=True, engines=0) if cause else failure


def _busy(ctx: RequestContext) -> ApiError:
    settings, monitor = ctx.config.settings, ctx.gateway.monitor
    cause = monitor.danger or f"swap {monitor.swap:g}%, iowait {monitor.iowait:g}%"
    message = (
        f"{ctx.config.catalog.host} is under pressure ({cause}). "
        f"Retry in {settings.retry_after} s, or insist with `X-Lobes-Override: true`."
    )
    headers = {"Retry-After": str(settings.retry_after), "X-Lobes-Tier-Reason": "busy"}
    return ApiError(429, "busy", message, headers, type="server_busy")
