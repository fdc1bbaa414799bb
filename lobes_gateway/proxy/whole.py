"""Passing on a reply that is held whole."""

from aiohttp import web
from multidict import CIMultiDict

from lobes_gateway.config.table import Target
from lobes_gateway.health.upstream_errors import status_of
from lobes_gateway.http.whole_response import WholeResponse
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.proxy.upstream_failure import AttemptFailed, raise_for_upstream_error


def whole(ctx: RequestContext, target: Target, status: int, headers: CIMultiDict[str], body: bytes) -> web.Response:
    """Return the caller's response, or raise AttemptFailed."""
    if status >= 300:
        status = status_of(status, body)
        raise_for_upstream_error(ctx, target, status, headers, body)
    response = WholeResponse(status, headers, ctx.seal.whole(body) if ctx.seal else body)
    if status == 429 and target.host:
        raise AttemptFailed("it is busy", temporary=True, engines=0, reply=response)
    ctx.mark_first_byte()
    return response
