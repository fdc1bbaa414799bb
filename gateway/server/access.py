"""Who may call: keys, and the origins of web pages."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web

from contract.catalog import Catalog
from gateway.config.folder import Config
from gateway.config.table import is_loopback
from gateway.errors import ApiError

HOST = re.compile(r"([\w.-]{1,253}|\[[0-9a-fA-F:.]{2,45}\])(:\d{1,5})?", re.ASCII)
EXPOSED = "Retry-After, X-Request-Id, X-Lobes-Tier, X-Lobes-Tier-Reason, X-Lobes-Proxied-By"


def authenticate(request: web.BaseRequest, config: Config) -> str:
    """Return the name of the caller's key."""
    if not config.callers:
        return "none"
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    name = config.callers.get(token.strip()) if scheme.lower() == "bearer" else None
    if name := name or config.callers.get(request.headers.get("X-Api-Key", "")):
        return name
    message = "Send this gateway's key as `Authorization: Bearer KEY` or `x-api-key`. `lobesctl keys show` prints it."
    raise ApiError(401, "invalid_api_key", message, {"WWW-Authenticate": "Bearer"})


def cors(request: web.BaseRequest, config: Config, origin: str) -> dict[str, str]:
    """The headers that let a page at `origin` read the reply: none, unless that origin is listed."""
    listed = [entry.rstrip("/").lower() for entry in config.settings.cors_origins]
    if origin.isprintable() and (origin.lower() in listed or "*" in listed):
        return {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": EXPOSED, "Vary": "Origin"}
    if config.callers or _is_own(request, config.catalog, origin.lower()):
        return {}
    message = "This gateway has no key, so it refuses other sites' pages. List this one in lobes_gateway.cors_origins."
    raise ApiError(403, "origin_not_allowed", message)


async def preflight(request: web.BaseRequest) -> web.Response:
    wanted = request.headers.get("Access-Control-Request-Headers", "")
    allowed = {"Methods": "GET, POST", "Headers": wanted if wanted.isprintable() else ""}
    headers = {f"Access-Control-Allow-{name}": value for name, value in allowed.items()}
    return web.Response(status=204, headers=headers | {"Access-Control-Max-Age": "600"})


def dialled(request: web.BaseRequest, catalog: Catalog) -> str:
    """The origin that the caller used."""
    host = request.headers.get("Host", "")
    if not HOST.fullmatch(host):
        return catalog.origin
    forwarded = request.headers.get("X-Forwarded-Proto", "").partition(",")[0].strip().lower()
    return f"{'https' if forwarded == 'https' and is_loopback(request.remote) else 'http'}://{host}"


def _is_own(request: web.BaseRequest, catalog: Catalog, origin: str) -> bool:
    if origin in (catalog.origin.lower(), (catalog.settings.public_url or catalog.origin).rstrip("/").lower()):
        return True
    if origin != dialled(request, catalog).lower():
        return False
    if request.method == "GET" and "Upgrade" not in request.headers:
        return True
    # Any site can point a name of its own at this address, so only an address or localhost proves anything.
    try:
        name = urlsplit(origin).hostname or ""
        return name == "localhost" or bool(ip_address(name))
    except ValueError:
        return False
