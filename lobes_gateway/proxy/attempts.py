"""Sending a request to one target after another, until one answers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress

from aiohttp import web
from msgspec import Struct, structs

from lobes_gateway.config.table import Target
from lobes_gateway.errors import ApiError
from lobes_gateway.health.monitor import LaneHealth, LinkHealth
from lobes_gateway.health.passive import OPENING, OpenRequest
from lobes_gateway.health.upstream_errors import ENGINES_LEFT, says_not_served
from lobes_gateway.http.client import FAULTS, OWN_CONNECTION
from lobes_gateway.http.reply import Stale
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.proxy.failover import Failover, UnderPressure
from lobes_gateway.proxy.targets import Targets, set_target
from lobes_gateway.proxy.upstream_failure import AttemptFailed, failure_of
from lobes_gateway.proxy.waking import is_trial

MAX_ENGINES = 2  # a request that crashes its engine must not take every replica with it
TOKEN_COUNTS = ("/count_tokens", "/input_tokens", "tokenize")

Send = Callable[[Target], Awaitable[web.StreamResponse]]  # sends the request there, and relays the reply


async def first_answer(ctx: RequestContext, targets: Targets, send: Send) -> web.StreamResponse:
    """Return the first answer of the targets, or raise the error that says why there is none."""
    attempts = Attempts(ctx, targets, send, time.monotonic())
    if ctx.marker is not None and ENGINES_LEFT in ctx.request.headers:  # a peer has forwarded it
        attempts.sender_waits = True
        attempts.max_engines = 1 if ctx.request.headers[ENGINES_LEFT] == "1" else MAX_ENGINES
    try:
        target = next(iter(targets), None)
        while target is not None:
            try:
                return await attempts.make(target)
            except (AttemptFailed, ApiError, asyncio.CancelledError) as error:
                if isinstance(error, AttemptFailed):
                    attempts.note(target, error)
                response = await attempts.race.after_first(error) if attempts.race else None
                attempts.end_race()
                if response is not None:
                    return response
                if not isinstance(error, AttemptFailed):
                    raise
            target = await attempts.failover().next_target(target, may_retry=attempts.engines < attempts.max_engines)
        return attempts.failover().give_up(attempts.engines)
    except ApiError as error:
        if attempts.sender_waits and error.status >= 500:
            hold = ctx.gateway.folder.config.settings.hold_timeout or 0
            error.fields |= {"engines": str(attempts.engines), "hold_timeout": str(hold)}
        raise
    finally:
        if attempts.failed:
            attempts.failed.waking.wait_for(None)
        if attempts.race:
            attempts.end_race()


class Attempts(Struct):
    """The attempts at one request. `failed` and `race` are made only when a target fails or stalls."""

    ctx: RequestContext
    targets: Targets
    send: Send
    began: float
    engines: int = 0  # that the request may have reached
    max_engines: int = MAX_ENGINES
    sender_waits: bool = False  # the forwarding gateway may have another replica, so fail at once here
    failed: Failover | None = None
    race: "Race | None" = None

    def failover(self) -> Failover:
        if self.failed is None:
            self.failed = Failover(self.ctx, self.targets, self.began, sender_waits=self.sender_waits)
        return self.failed

    def note(self, target: Target, failure: AttemptFailed) -> None:
        self.engines += failure.engines - 1  # `make` has counted one
        self.failover().note(target, failure)

    async def make(self, target: Target, *, racing: bool = False) -> web.StreamResponse:
        """Send the request to one target, count it while it is open, and let the target's health learn from its end."""
        ctx, monitor = self.ctx, self.ctx.gateway.monitor
        self.engines += 1
        health = monitor.of(target)
        target = self._addressed(target, health)
        if not racing:
            set_target(ctx, target)
        if self.failed:
            # Nothing is awaited until the request counts as open, so the keeper never sees the lane unwanted and idle.
            self.failed.waking.wait_for(None)
        passive, in_flight = health.passive, monitor.in_flight[target.host, target.lane]
        attempt = Attempt(ctx, time.monotonic(), OPENING, self, target, asyncio.current_task())
        in_flight.add(attempt)
        # A WebSocket may be idle, and counting tokens needs no working model.
        shows_health = ctx.request.method == "POST" and not ctx.path.endswith(TOKEN_COUNTS)
        if shows_health:
            passive.waits.add(attempt)
        try:
            response = await self.send(target)
            if target.host and response.status == 404 and says_not_served(response):
                monitor.miss(target)
                raise AttemptFailed("it does not run that lane", engines=0, reply=response)
            if shows_health and ctx.outcome is None and response.status < 400:
                passive.answered(time.monotonic())
            return response
        except asyncio.CancelledError:
            if shows_health:
                passive.abandoned(attempt, time.monotonic())
            raise
        except FAULTS as fault:
            if ctx.response is not None or ctx.request.transport is None:
                raise  # the caller has gone
            if not isinstance(fault, Stale):
                raise failure_of(ctx, target, fault) from None
        finally:
            passive.waits.discard(attempt)
            in_flight.remove(attempt)
            if target.on_demand and not is_trial(ctx):
                monitor.used_at[target.lane] = time.monotonic()
        # A kept connection was closed. That counts as an engine, which may have read the request and hung up.
        if not racing and self._replica_of(target):
            # A process that is dying still takes connections, so the last send is safer with a replica.
            raise AttemptFailed("it dropped the connection", temporary=True)
        return await self.make(target, racing=racing)

    def _addressed(self, target: Target, health: LaneHealth | LinkHealth) -> Target:
        """Return the target with this attempt's headers, or raise AttemptFailed if it must get no request now."""
        ctx, left = self.ctx, self.max_engines - self.engines + 1
        if isinstance(health, LinkHealth):
            fault, reason = health.probed
            if fault == "wrong_origin":  # whoever listens there must get no prompt
                raise AttemptFailed((reason or "").rstrip("."), temporary=True, engines=0)
            target = structs.replace(target, headers=target.headers | {ENGINES_LEFT: str(left)})
        else:
            if health.mark and not (health.mark == "verifying" and ctx.override):
                raise AttemptFailed(f"it is {health.mark}", temporary=True, engines=0)
            if target.sheds and ctx.gateway.monitor.sheds(ctx.config.settings) and not ctx.override:
                # A request that has waited for a wake is not shed: that load caused the pressure.
                has_waited = self.failed is not None and self.failed.waking.lane is not None
                if not has_waited:
                    raise UnderPressure
        if left == 1:
            # A kept connection may just have been closed as idle, and this request cannot be sent again.
            target = structs.replace(target, headers=target.headers | OWN_CONNECTION)
        return target

    def end_race(self) -> None:
        if self.race:
            self.race.close()
            self.race = self.ctx.on_content = None

    def start_race(self, stalled: Target, task: asyncio.Task[object] | None) -> None:
        """Send a request that has had nothing from a stalled target to a replica too, if there is one to take it."""
        ctx = self.ctx
        assert task
        if self.race and self.race.second_failed:
            self.end_race()
        if self.race or self.engines >= self.max_engines or ctx.response is not None or not _has_whole_body(ctx):
            return
        if replica := self._replica_of(stalled):
            self.race, ctx.on_content = Race(task, self._second_attempt(replica)), self._declare_winner

    def _replica_of(self, stalled: Target) -> Target | None:
        monitor = self.ctx.gateway.monitor
        # A peer leaves a change of model to the forwarding gateway, which may have a true replica.
        any_model = monitor.of(stalled).hung and not self.sender_waits
        tried = {stalled.key, *(self.failed.failures if self.failed else ())}
        with suppress(ApiError):  # a reload has taken the name away
            for target in self.targets:
                if target.key not in tried and monitor.of(target).usable and (any_model or target.name == stalled.name):
                    return target
        return None

    async def _second_attempt(self, replica: Target) -> web.StreamResponse | None:
        try:
            response = await self.make(replica, racing=True)
        except AttemptFailed as failure:
            self.note(replica, failure)
            return None
        self._declare_winner(replica)
        return response

    def _declare_winner(self, winner: Target) -> None:
        assert self.race
        self.race.win()
        set_target(self.ctx, winner)


class Attempt(OpenRequest, eq=False):
    """A request that is open to one target."""

    attempts: Attempts
    target: Target
    task: asyncio.Task[object] | None

    def hedge(self) -> None:
        self.attempts.start_race(self.target, self.task)


def _has_whole_body(ctx: RequestContext) -> bool:
    """Return whether the body can go to a second target while the first may still be reading it."""
    inflated_as_sent = ctx.path.endswith("/transcriptions") and "Content-Encoding" in ctx.request.headers
    return ctx.request.content.at_eof() and not inflated_as_sent


class Race:
    """Two attempts at one request, of which the first has stalled. Whichever has content for the caller ends the other.

    A lane that is busy with one long step looks like one that hangs, so it keeps its request while a replica is asked.
    The first attempt runs in the request's own task, and the second in a new one.
    """

    def __init__(self, first: asyncio.Task[object], second: Coroutine[None, None, web.StreamResponse | None]) -> None:
        self._first: asyncio.Task[object] | None = first  # until its attempt has ended
        self._second = asyncio.create_task(second)
        self._cancelled_first = False

    @property
    def second_failed(self) -> bool:
        second = self._second
        return second.done() and not second.cancelled() and second.exception() is None and second.result() is None

    def win(self) -> None:
        """End the attempt other than the one that calls this."""
        if asyncio.current_task() is not self._second:
            self._second.cancel()
        elif self._first and not self._cancelled_first:
            self._cancelled_first = True
            self._first.cancel()

    async def after_first(self, error: BaseException) -> web.StreamResponse | None:
        """Return the second attempt's answer, or None if there is none. `error` is what ended the first attempt."""
        first, self._first = self._first, None
        assert first
        if isinstance(error, asyncio.CancelledError) and (not self._cancelled_first or first.uncancel()):
            return None  # the request itself was cancelled
        if self._second.cancelling():
            return None  # the first had won
        return await self._second

    def close(self) -> None:
        self._second.cancel()
