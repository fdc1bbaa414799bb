"""`GET /metrics`."""

from aiohttp import web

from lobes_gateway.admin.reports import status_of
from lobes_gateway.errors import ApiError
from lobes_gateway.proxy.context import RequestContext


async def metrics(ctx: RequestContext) -> web.Response:
    if ctx.caller.limits and not ctx.caller.limits.metrics_only:
        raise ApiError(403, "route_not_allowed", "The metrics cover every key. GET /usage has this key's usage.")
    # Prometheus' library takes over 1 MB, which a gateway that nobody scrapes can do without.
    from lobes_gateway.admin.scrape import Scrape

    scrape = Scrape(ctx.gateway, await status_of(ctx, lambda lane: True))
    return web.Response(body=scrape.text(), content_type="text/plain; version=0.0.4", charset="utf-8")
