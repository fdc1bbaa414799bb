"""Sending the caller's request on to a lane or peer."""

from collections.abc import Awaitable

from lobes_gateway.config.table import Target
from lobes_gateway.http import headers
from lobes_gateway.http.connection import Pieces
from lobes_gateway.http.headers import Headers
from lobes_gateway.http.reply import Reply
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.routing.resolve import TWINS

JSON = "application/json"


def forward(ctx: RequestContext, target: Target, body: Pieces, *, is_json: bool = True) -> Awaitable[Reply]:
    """Send the request to a target with this body, and return its reply when the head has come."""
    sent = request_headers(ctx, target, is_json=is_json)
    method = "POST" if ctx.request.method == "POST" else "GET"
    return ctx.gateway.client.post(request_url(ctx, target), sent, body, ctx.config.settings, method)


def request_url(ctx: RequestContext, target: Target) -> str:
    query = ctx.request.rel_url.raw_query_string
    return target.url_of(f"{ctx.path}?{query}" if query else ctx.path)


def request_headers(ctx: RequestContext, target: Target, *, is_json: bool = False) -> Headers:
    """Return the caller's headers that pass, and the gateway's own. `NOT_FORWARDED` keeps any from coming twice."""
    caller, given = ctx.caller, ctx.request.headers
    sent = (headers.FORWARDED_IF_LIMITED if caller.limits else headers.FORWARDED).of(given)
    sent += (*target.headers.items(), ("X-Request-Id", ctx.id), ("Accept-Encoding", "identity"))
    content_type = JSON if is_json else given.get("Content-Type", "")
    if content_type and content_type.isprintable():
        sent.append(("Content-Type", content_type))
    if target.host:
        if headers.NO_FALLBACK in given or not caller.may_use(TWINS.get(target.name, target.name)):
            sent.append((headers.NO_FALLBACK, "true"))
        if caller.fingerprint:
            sent.append((headers.CALLER, caller.fingerprint))
    return sent
