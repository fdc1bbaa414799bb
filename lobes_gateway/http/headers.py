"""Which headers cross the gateway."""

from collections.abc import Mapping

from multidict import istr

Headers = list[tuple[str, str]]  # names and values

MAX_REMEMBERED = 256  # names, and characters of one
# Hop-by-hop headers, and those that describe bytes which the gateway frames anew.
NEVER = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"}
    | {"transfer-encoding", "upgrade", "http2-settings", "content-length", "content-encoding", "x-request-id"}
)
# Whole families that belong to one hop: Cloudflare Access's credentials, CORS, proxies' and browsers' notes, and a
# WebSocket's handshake.
FAMILIES = ("cf-access-", "access-control-", "x-forwarded-", "sec-fetch-", "sec-websocket-")
# The caller's credentials, and what is addressed to this gateway and would mislead the next.
NOT_FORWARDED = NEVER | {
    *("authorization", "x-api-key", "api-key", "cookie"),
    *("host", "origin", "expect", "accept-encoding", "forwarded", "x-lobes-proxied", "x-lobes-session"),
    *("x-lobes-caller", "x-lobes-model"),
    *("content-type", "x-lobes-no-fallback", "x-lobes-engines-left"),  # set anew, like all of a target's own
}
CALLER = "X-Lobes-Caller"  # on a forward: the fingerprint of the key that entered the mesh
SESSION = "X-Lobes-Session"  # on the requests that a realtime session makes of its own gateway
NO_FALLBACK = "X-Lobes-No-Fallback"  # on a forward: the caller's key may not use the lane that would stand in
# Nearly every reply has these. As plain strings, a multidict would convert them each time.
REQUEST_ID, TIER, TIER_REASON = istr("X-Request-Id"), istr("X-Lobes-Tier"), istr("X-Lobes-Tier-Reason")
# Cookies, headers that may hold a lane's address, and those that this gateway sets itself.
NOT_RETURNED = NEVER | {
    *("set-cookie", "location", "content-location", "link", "alt-svc", "refresh"),
    *("date", "server", "vary", "x-lobes-proxied-by"),
}


class HeaderFilter(dict[str | bytes, str]):
    """Maps the name of a header that passes to itself as text, and any other name to "".

    It remembers, since nearly all requests have the same few. A reply's parser gives names as bytes.
    """

    def __init__(self, dropped: frozenset[str]) -> None:
        self._dropped = dropped

    def __missing__(self, name: str | bytes) -> str:
        passed: str = istr(name if isinstance(name, str) else name.decode("latin-1"))
        if passed.lower() in self._dropped or passed.lower().startswith(FAMILIES):
            passed = ""
        if len(self) < MAX_REMEMBERED and len(name) < MAX_REMEMBERED:
            self[name] = passed
        return passed

    def of(self, headers: Mapping[str, str]) -> Headers:
        """Return the headers that pass."""
        # Bytes that are not UTF-8 arrive as surrogates, which cannot be written again.
        passed = [(name, value) for name, value in headers.items() if self[name] and value.isprintable()]
        if "Connection" not in headers:
            return passed
        named = named_by(headers["Connection"])
        return [(name, value) for name, value in passed if name.lower() not in named]


def named_by(connection: str) -> list[str]:
    """Return the names in a `Connection` header. Those headers belong to one hop."""
    return [name.strip() for name in connection.lower().split(",")]


FORWARDED, RETURNED = HeaderFilter(NOT_FORWARDED), HeaderFilter(NOT_RETURNED)
# A peer takes whatever this gateway sends as coming from a trusted caller.
FORWARDED_IF_LIMITED = HeaderFilter(NOT_FORWARDED | {"x-lobes-override"})
