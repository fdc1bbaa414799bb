"""The page's files, and what it asks for beyond the API. All under /page/ is internal."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from aiohttp import web
from msgspec import structs

from contract import samples
from gateway.reports.routes import status_of
from gateway.reports.status import visible
from gateway.server.call import Call, json_reply
from gateway.upstream.census import Sighting
from gateway.usage.database import Unusable
from gateway.usage.rows import Report, summed

FOLDER = Path(__file__).parent.with_name("page")
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
FILES = {f"/page/{file.name}": file for file in FOLDER.iterdir() if file.suffix in TYPES} | {"/": FOLDER / "index.html"}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
USAGE_DAYS = 14


async def file(call: Call) -> web.Response:
    path = FILES[call.request.path]
    return web.Response(body=_read(path), content_type=TYPES[path.suffix], charset="utf-8", headers=HEADERS)


async def recording(call: Call) -> web.Response:
    return web.Response(body=samples.recording(), content_type="audio/wav")


async def mesh(call: Call) -> web.Response:
    """This host's status, and each peer's own."""
    caller, catalog = call.caller, call.config.catalog
    peers = await call.gateway.census.hosts(call.config)

    def allowed(peer: Sighting) -> Sighting:
        roles = {name: ready for name, ready in peer.roles.items() if caller.may_use(name)}
        lanes = visible(peer.status.backends, caller.may_use) if peer.status else ()
        return structs.replace(peer, roles=roles, status=peer.status and structs.replace(peer.status, backends=lanes))

    routes = {name: route for name, route in (catalog.resting | catalog.routes).items() if caller.may_use(name)}
    lanes = {name: lane for name, lane in catalog.lanes.items() if caller.may_use(name)}
    return json_reply(
        {
            "status": await status_of(call, caller.may_use),
            "allowed": caller.lanes,
            "hosts": [allowed(peer) for peer in peers],
            "models": {name: route.peers[0].model for name, route in routes.items()}
            | {name: lane.model for name, lane in lanes.items()},
            "resting": {name: route for name, route in catalog.resting.items() if caller.may_use(name)},
            "workers": [name for name, lane in lanes.items() if lane.head],
        }
    )


async def usage(call: Call) -> web.Response:
    """Summed over this host and the peers that tell it theirs."""
    today = datetime.now(UTC).date()
    days = [(today - timedelta(back)).isoformat() for back in reversed(range(USAGE_DAYS))]
    reports: dict[str, Report | None] = {call.config.catalog.host: None}
    with suppress(Unusable):
        reports[call.config.catalog.host] = Report(data=await call.gateway.ledger.rows(days[0]))
    reports |= await call.gateway.census.usage(call.config, days[0])
    rows = (row for report in reports.values() if report for row in report.data)
    seen = summed(row for row in rows if call.caller.sees_all or row.key == call.key)
    return json_reply({"days": days, "data": seen, "lacking": [name for name in reports if reports[name] is None]})


@cache
def _read(path: Path) -> bytes:
    return path.read_bytes()
