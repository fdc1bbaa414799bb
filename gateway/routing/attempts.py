"""Trying one target after another until one answers, holding a request for one that will be back, or saying why not."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from aiohttp import web
from msgspec import structs

from gateway.config.table import Target
from gateway.errors import ApiError
from gateway.routing.waking import Waking, is_trial
from gateway.server.call import Call
from gateway.upstream.client import FAULTS, describe, is_silence, was_sent
from gateway.upstream.refusals import ENGINES_LEFT, cause_of, detail_of, disowns
from gateway.upstream.watch import Wait

MAX_ENGINES = 2  # a request that crashes its engine must not take every replica with it

Attempt = Callable[[Target], Awaitable[web.StreamResponse]]


class AttemptFailed(Exception):
    """A target failed before any byte of its reply was passed on, so another may be tried."""

    def __init__(
        self, cause: str, *, passing: bool = False, reply: web.Response | None = None, engines: int = 1, hold: float = 0
    ) -> None:
        self.cause = cause
        self.passing = passing  # it will mend by itself, so the caller should retry
        self.reply = reply  # a refusal, to pass on if nobody else answers
        self.engines = engines if reply is None else 0  # that may have run the request
        self.hold = hold  # a peer's hold_timeout


async def first_answer(call: Call, targets: Iterable[Target], attempt: Attempt) -> web.StreamResponse:
    search = Search(call, attempt)
    try:
        while (response := await search.try_each(targets)) is None:
            if not await search.hold():
                return search.give_up()
    except ApiError as error:
        if search.sender_holds and error.status >= 500:
            error.fields |= {"engines": str(search.engines), "hold_timeout": str(search.own_hold)}
        raise
    finally:
        search.waking.wait_for(None)
    return response


class Search:
    """One request's way to an answer."""

    def __init__(self, call: Call, attempt: Attempt) -> None:
        self._call, self._attempt, self._began = call, attempt, time.monotonic()
        left = None if call.marker is None else call.request.headers.get(ENGINES_LEFT)
        self.sender_holds = left is not None  # it may have a replica that need not be waited for
        self.engines, self._most = 0, 1 if left == "1" else MAX_ENGINES
        self._failures: dict[tuple[str, str], tuple[Target, AttemptFailed]] = {}
        self._shed: Target | None = None
        self._hold = 0.0  # seconds for which some target is worth waiting
        self.waking = Waking(call)

    @property
    def own_hold(self) -> float:
        return self._call.gateway.folder.config.settings.hold_timeout or 0

    async def try_each(self, targets: Iterable[Target]) -> web.StreamResponse | None:
        call, met, self._hold = self._call, set(), 0
        wanted = None
        for target in targets:
            if (key := (target.url, target.lane)) in met:
                continue
            met.add(key)
            if self._worth_trying(target):
                try:
                    return await self._try(target)
                except AttemptFailed as failure:
                    failure.__traceback__ = failure.__context__ = None  # their frames lead back here, and hold the body
                    self._failures[key] = target, failure
                # Whoever verifies a lane wants to hear of its fault.
                verifies = call.override and not target.host and call.gateway.monitor.lane(target).mark == "verifying"
                if verifies or self.engines >= self._most:
                    self._hold = 0
                    break
            known = call.gateway.monitor.of(target)
            if key not in self._failures or (failed := self._failures[key][1]).engines or not known.returning:
                continue
            if target.on_demand:
                if self.waking.may_wait(target):
                    wanted, self._hold = target.lane, max(self._hold, target.on_demand.hold_timeout)
                    if known.wakeable:
                        break  # those after it are a worse choice than waiting
            elif not self.sender_holds:
                self._hold = max(self._hold, self.own_hold, failed.hold)
        self.waking.wait_for(wanted)
        return None

    async def hold(self) -> bool:
        """Wait for news of a target that will be back, and say whether to try again."""
        left = self._began + self._hold - time.monotonic()
        if left <= 0 or self._shed:
            return False
        with suppress(TimeoutError):
            async with asyncio.timeout(left):
                await self._call.gateway.monitor.news()
        return True

    def give_up(self) -> web.Response:
        call, failures = self._call, [(target, self._renewed(target, each)) for target, each in self._failures.values()]
        self.waking.outlast(call.config.settings.retry_after)
        if self._shed and not self.engines:
            aim(call, self._shed)
            raise _busy(call)
        for target, failure in reversed(failures):
            if failure.reply is not None:
                aim(call, target)
                return failure.reply
        if peers := [target for target, _ in failures if target.host]:
            aim(call, peers[-1])
        causes = "; ".join(f"{who(call, target)}: {failure.cause}" for target, failure in failures[:4])
        if any(failure.passing for _, failure in failures):
            message = f"No answer from {causes}. Retry shortly; if it lasts, run `lobesctl doctor`."
            raise ApiError(503, "backend_unavailable", message, {"Retry-After": str(call.config.settings.retry_after)})
        message = f"No answer from {causes}. See `lobesctl logs` and `lobesctl doctor`."
        raise ApiError(502, "upstream_unavailable", message)

    def _renewed(self, target: Target, failure: AttemptFailed) -> AttemptFailed:
        cause = target.on_demand and not failure.engines and self.waking.why_away(target)
        return AttemptFailed(cause, passing=True, engines=0) if cause else failure

    def _worth_trying(self, target: Target) -> bool:
        if self._shed and target.name != self._shed.name:
            return False  # pressure is a reason for a replica to answer, but not for another model
        known = self._call.gateway.monitor.of(target)
        if earlier := self._failures.get((target.url, target.lane)):
            return known.answers and not (known.missed or earlier[1].engines or earlier[1].reply is not None)
        return known.ready or not self._hold

    async def _try(self, target: Target) -> web.StreamResponse:
        call, monitor = self._call, self._call.gateway.monitor
        if target.host:
            # A peer of an earlier release would answer a name that it does not know with its default model.
            if not (target.fills_role or monitor.link(target).listed):
                raise AttemptFailed((monitor.link(target).probed[1] or "").rstrip("."), passing=True, engines=0)
            target = structs.replace(target, headers=target.headers | {ENGINES_LEFT: str(self._most - self.engines)})
        elif (mark := monitor.lane(target).mark) and not (mark == "verifying" and call.override):
            raise AttemptFailed(f"it is {mark}", passing=True, engines=0)
        # The pressure that a request finds after its wait is that of the load which it asked for.
        elif target.sheds and monitor.sheds(call.config.settings) and not (call.override or self.waking.lane):
            self._shed = target
            raise AttemptFailed("it is under pressure", passing=True, engines=0)
        aim(call, target)
        if call.meter:
            call.meter.target = target
        self.engines += 1
        # Nothing is awaited before it counts as open, so the keeper never finds the lane both unwanted and unused.
        self.waking.wait_for(None)
        try:
            return await _watched(call, target, self._attempt)
        except AttemptFailed as failure:
            self.engines += failure.engines - 1
            raise


def judge(call: Call, target: Target, status: int, body: bytes) -> None:
    """Raise AttemptFailed for a reply that the caller must not get."""
    if (cause := cause_of(target, status, body)) is None:
        return
    if not target.host:
        raise _blame(call, target, cause, engines=0 if status == 503 and _is_loading(call, target) else 1)
    detail = detail_of(body)
    engines = int(status in (500, 502, 504)) if detail.engines is None else detail.engines
    raise _blame(call, target, cause, engines=engines, hold=detail.hold_timeout)


def timed_out(call: Call, target: Target) -> ApiError:
    call.gateway.monitor.of(target).watch.erred()
    message = (
        f"{who(call, target)} was silent for {call.config.settings.read_timeout:g} s. "
        "See `lobesctl logs`, or raise lobes_gateway.read_timeout."
    )
    return ApiError(504, "upstream_timeout", message)


def who(call: Call, target: Target) -> str:
    return f"{target.name} on {target.host or call.config.catalog.host}"


async def _watched(call: Call, target: Target, attempt: Attempt) -> web.StreamResponse:
    """Make the attempt, count it while it is open, and let the target's watch learn from how it ends."""
    monitor, gauge, labels = call.gateway.monitor, call.gateway.metrics.in_flight, (call.role, call.place, call.key)
    watch, wait = monitor.of(target).watch, Wait(call, time.monotonic())
    # A WebSocket may be idle, and counting tokens needs no working model.
    if telling := call.request.method == "POST" and not call.request.path.endswith(("/count_tokens", "tokenize")):
        watch.waits.add(wait)
    monitor.in_flight[target.host, target.lane] += 1
    gauge[labels] += 1
    try:
        response = await attempt(target)
        if target.host and response.status == 404 and isinstance(response, web.Response) and disowns(response.body):
            monitor.miss(target)
            raise AttemptFailed("it does not run it", reply=response)
        if telling and call.outcome is None and response.status < 400:
            watch.answered(time.monotonic())
        return response
    except asyncio.CancelledError:
        if telling:
            watch.abandoned(wait, time.monotonic())
        raise
    except FAULTS as fault:
        if call.response is not None or call.request.transport is None:
            raise  # it is the caller who has gone
        if is_silence(fault):
            raise timed_out(call, target) from None
        monitor.miss(target)
        # Docker takes connections on the port of a container that is still loading, and drops them.
        engines = int(was_sent(fault) and not _is_loading(call, target))
        raise _blame(call, target, describe(fault), engines=engines) from None
    finally:
        watch.waits.discard(wait)
        monitor.in_flight[target.host, target.lane] -= 1
        gauge[labels] -= 1
        if target.on_demand and not is_trial(call):
            monitor.used_at[target.lane] = time.monotonic()


def _blame(call: Call, target: Target, cause: str, *, engines: int, hold: float = 0) -> AttemptFailed:
    if not engines and _is_loading(call, target):
        return AttemptFailed("it is still loading", passing=True, engines=0)
    if engines:
        call.gateway.monitor.of(target).watch.erred()
    else:
        call.gateway.monitor.miss(target)
    return AttemptFailed(cause, passing=target.host is not None, engines=engines, hold=hold)


def _is_loading(call: Call, target: Target) -> bool:
    return not target.host and call.gateway.monitor.lane(target).health == "loading"


def aim(call: Call, target: Target) -> None:
    call.place, call.peer = "peer" if target.host else "local", target.host
    if target.host:
        call.headers["X-Lobes-Proxied-By"] = target.url
    else:
        call.headers.pop("X-Lobes-Proxied-By", None)


def _busy(call: Call) -> ApiError:
    settings, monitor = call.config.settings, call.gateway.monitor
    message = (
        f"{call.config.catalog.host} is under pressure (swap {monitor.swap:g}%, iowait {monitor.iowait:g}%). "
        f"Retry in {settings.retry_after} s, or insist with `X-Lobes-Override: true`."
    )
    headers = {"Retry-After": str(settings.retry_after), "X-Lobes-Tier-Reason": "busy"}
    return ApiError(429, "busy", message, headers, type="server_busy")
