"""Trying one target after another until one answers, and saying why if none does."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from urllib.parse import urlsplit

import msgspec
from aiohttp import web

from gateway.config.table import Target
from gateway.errors import ApiError
from gateway.server.call import Call
from gateway.upstream.client import FAULTS, describe, is_silence


class AttemptFailed(Exception):
    """A target failed before any byte of its reply was passed on, so another may be tried."""

    def __init__(self, cause: str, *, passing: bool = False, reply: web.Response | None = None) -> None:
        self.cause = cause
        self.passing = passing  # it will mend by itself, so the caller should retry
        self.reply = reply  # what to answer if nobody else does


class Detail(msgspec.Struct):
    message: str


class Failure(msgspec.Struct):
    error: Detail


async def first_answer(
    call: Call, targets: Iterable[Target], attempt: Callable[[Target], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    failures: list[tuple[Target, str, bool]] = []
    held: tuple[Target, web.Response] | None = None
    for target in targets:
        # Marks are read now, not when the request began: a lane that has drained must stay idle.
        mark = None if target.host else call.gateway.folder.config.marks.get(target.lane)
        if mark and not (mark == "verifying" and call.override):
            failures.append((target, f"it is {mark}", True))
            continue
        # A peer of an earlier release would answer a name that it does not know with its default model.
        if target.host and not (target.fills_role or (known := call.gateway.monitor.of(target)).listed):
            failures.append((target, (known.reason or "").rstrip("."), True))
            continue
        _aim(call, target)
        _admit(call, target)
        try:
            return await _counted(call, target, attempt)
        except AttemptFailed as failure:
            failures.append((target, failure.cause, failure.passing))
            held = (target, failure.reply) if failure.reply is not None else held
        if mark:
            break  # whoever verifies a lane wants to hear of its fault
    if held:
        _aim(call, held[0])
        return held[1]
    raise _exhausted(call, failures)


def judge(call: Call, target: Target, status: int, body: bytes) -> None:
    """Raise AttemptFailed for a reply that the caller must not get."""
    if target.host and status == 401:
        raise AttemptFailed("it refuses this host's key for it; deploy both hosts", passing=True)
    if status >= 500 or 300 <= status < 400:
        if status == 503 and _is_loading(call, target):
            raise AttemptFailed("it is still loading", passing=True)
        raise AttemptFailed(f"it answered {status}{_quote(target, body)}", passing=target.host is not None)


def timed_out(call: Call, target: Target) -> ApiError:
    if not target.host:
        call.gateway.monitor.of(target).timeouts += 1
    message = (
        f"{who(call, target)} was silent for {call.config.settings.read_timeout:g} s. "
        "See `lobesctl logs`, or raise lobes_gateway.read_timeout."
    )
    return ApiError(504, "upstream_timeout", message)


def who(call: Call, target: Target) -> str:
    return f"{target.name} on {target.host or call.config.catalog.host}"


def _aim(call: Call, target: Target) -> None:
    call.place, call.peer = "peer" if target.host else "local", target.host
    if target.host:
        call.headers["X-Lobes-Proxied-By"] = target.url
    else:
        call.headers.pop("X-Lobes-Proxied-By", None)


def _admit(call: Call, target: Target) -> None:
    settings, monitor = call.config.settings, call.gateway.monitor
    if target.sheds and monitor.sheds(settings) and not call.override:
        message = (
            f"{call.config.catalog.host} is under pressure (swap {monitor.swap:g}%, iowait {monitor.iowait:g}%). "
            f"Retry in {settings.retry_after} s, or insist with `X-Lobes-Override: true`."
        )
        headers = {"Retry-After": str(settings.retry_after), "X-Lobes-Tier-Reason": "busy"}
        raise ApiError(429, "busy", message, headers, type="server_busy")


async def _counted(
    call: Call, target: Target, attempt: Callable[[Target], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    monitor, gauge, labels = call.gateway.monitor, call.gateway.metrics.in_flight, (call.role, call.place, call.key)
    monitor.in_flight[target.host, target.lane] += 1
    gauge[labels] += 1
    try:
        response = await attempt(target)
        if call.outcome is None:
            monitor.of(target).timeouts = 0
        return response
    except FAULTS as fault:
        if call.response is not None or call.request.transport is None:
            raise  # it is the caller who has gone
        if is_silence(fault):
            raise timed_out(call, target) from None
        monitor.of(target).unreachable = True
        if _is_loading(call, target):
            raise AttemptFailed("it is still loading", passing=True) from None
        raise AttemptFailed(describe(fault), passing=target.host is not None) from None
    finally:
        monitor.in_flight[target.host, target.lane] -= 1
        gauge[labels] -= 1


def _is_loading(call: Call, target: Target) -> bool:
    return target.host is None and call.gateway.monitor.health(target) == "loading"


def _quote(target: Target, body: bytes) -> str:
    """The message of an error reply, less the lane's address."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        message = msgspec.json.decode(body, type=Failure).error.message
        if target.host:
            message = message.rpartition(". ")[0] or message  # its remedy is the same as ours
        else:
            address = urlsplit(target.url)
            message = message.replace(address.netloc, target.lane).replace(address.hostname or "?", target.lane)
        return f" ({message[:400]})"
    return ""


def _exhausted(call: Call, failures: list[tuple[Target, str, bool]]) -> ApiError:
    causes = "; ".join(f"{who(call, target)}: {cause}" for target, cause, _ in failures[:4])
    if peers := [target for target, _, _ in failures if target.host]:
        _aim(call, peers[-1])
    if any(passing for _, _, passing in failures):
        message = f"No answer from {causes}. Retry shortly; if it lasts, run `lobesctl doctor`."
        return ApiError(503, "backend_unavailable", message, {"Retry-After": str(call.config.settings.retry_after)})
    return ApiError(502, "upstream_unavailable", f"No answer from {causes}. See `lobesctl logs` and `lobesctl doctor`.")
