"""Turning what went wrong at a lane or peer into an error: one that allows a failover, or one for the caller."""

from collections.abc import Mapping
from dataclasses import dataclass

from aiohttp import web

from lobes_gateway.config.table import Target
from lobes_gateway.errors import ApiError
from lobes_gateway.health.upstream_errors import cause_of, detail_of
from lobes_gateway.http.client import describe, is_silence, was_sent
from lobes_gateway.proxy.context import RequestContext


@dataclass(eq=False)
class AttemptFailed(Exception):
    """A target failed before any byte of its reply was passed on, so another may be tried."""

    cause: str
    temporary: bool = False  # the caller should retry
    engines: int = 1  # how many may have run the request
    reply: web.Response | None = None  # a refusal, to pass on if no other target answers
    hold: float = 0  # a peer's hold_timeout
    retry_after: str | None = None  # of the target's 503


def raise_for_upstream_error(
    ctx: RequestContext, target: Target, status: int, headers: Mapping[str, str], body: bytes
) -> None:
    """Raise AttemptFailed for a reply that the caller must not get."""
    cause = cause_of(target, status, body)
    if cause is None:
        return
    retry_after = headers.get("Retry-After") if status == 503 else None
    engines, hold = 1, 0.0
    if target.host:
        detail = detail_of(body)
        engines = int(status in (500, 502, 504)) if detail.engines is None else detail.engines
        hold = detail.hold_timeout
    elif status == 503 and _is_loading(ctx, target):
        engines = 0
    if retry_after and engines:
        failure = AttemptFailed(cause, temporary=True, engines=engines)  # a full queue is no sign of ill health
    else:
        failure = _blame(ctx, target, cause, engines=engines, hold=hold)
    failure.retry_after = retry_after
    raise failure


def failure_of(ctx: RequestContext, target: Target, fault: BaseException) -> AttemptFailed | ApiError:
    """Return the error for one of the client's FAULTS."""
    if is_silence(fault):
        return timed_out(ctx, target)
    ctx.gateway.monitor.miss(target)
    # Docker takes connections on the port of a container that is still loading, and drops them.
    engines = int(was_sent(fault) and not _is_loading(ctx, target))
    return _blame(ctx, target, describe(fault), engines=engines)


def timed_out(ctx: RequestContext, target: Target) -> ApiError:
    ctx.gateway.monitor.of(target).passive.erred()
    message = (
        f"{who(ctx, target)} was silent for {ctx.config.settings.read_timeout:g} s. "
        "See `lobesctl logs`, or raise lobes_gateway.read_timeout."
    )
    return ApiError(504, "upstream_timeout", message)


def broke_off(ctx: RequestContext, target: Target, fault: BaseException) -> ApiError:
    """Return the error for one of the client's FAULTS, once the caller has had content."""
    return timed_out(ctx, target) if is_silence(fault) else failed_mid_stream(ctx, target, describe(fault))


def failed_mid_stream(ctx: RequestContext, target: Target, cause: str) -> ApiError:
    message = f"{who(ctx, target)} failed mid-stream: {cause}. Send the request again, and see `lobesctl logs`."
    return ApiError(502, "upstream_unavailable", message)


def who(ctx: RequestContext, target: Target) -> str:
    return f"{target.name} on {target.host or ctx.config.catalog.host}"


def _blame(ctx: RequestContext, target: Target, cause: str, *, engines: int, hold: float = 0) -> AttemptFailed:
    """Count a failure against the target's health, unless the target is only loading."""
    if engines:
        ctx.gateway.monitor.of(target).passive.erred()
    elif _is_loading(ctx, target):
        return AttemptFailed("it is still loading", temporary=True, engines=0)
    else:
        ctx.gateway.monitor.miss(target)
    return AttemptFailed(cause, temporary=target.host is not None, engines=engines, hold=hold)


def _is_loading(ctx: RequestContext, target: Target) -> bool:
    return not target.host and ctx.gateway.monitor.lane(target).health == "loading"
