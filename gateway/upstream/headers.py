"""Which headers cross the gateway."""

from collections.abc import Mapping

from multidict import CIMultiDict

# Hop-by-hop headers, and those that describe bytes which the gateway frames anew.
NEVER = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"}
    | {"transfer-encoding", "upgrade", "http2-settings", "content-length", "content-encoding", "x-request-id"}
)
# Whole families that belong to one hop: Cloudflare Access's credentials, CORS, proxies' notes, a WebSocket's handshake.
FAMILIES = ("cf-access-", "access-control-", "x-forwarded-", "sec-websocket-")
# The caller's credentials, and what is addressed to this gateway and would mislead the next.
NOT_FORWARDED = NEVER | {
    *("authorization", "x-api-key", "api-key", "cookie"),
    *("host", "origin", "expect", "accept-encoding", "forwarded", "x-lobes-proxied", "x-lobes-session"),
}
SESSION = "X-Lobes-Session"  # on the requests that a realtime session makes of its own gateway
# A peer takes whatever this gateway sends as coming from a trusted caller.
NOT_FORWARDED_IF_LIMITED = NOT_FORWARDED | {"x-lobes-override"}
NO_FALLBACK = "X-Lobes-No-Fallback"  # on a forward: the caller's key may not use the lane that would stand in
# Cookies, whatever may hold a lane's address, and what this gateway says for itself.
NOT_RETURNED = NEVER | {
    *("set-cookie", "location", "content-location", "link", "alt-svc", "refresh"),
    *("date", "server", "vary", "x-lobes-proxied-by"),
}


def without(headers: Mapping[str, str], dropped: frozenset[str]) -> CIMultiDict[str]:
    listed = headers.get("Connection", "close").lower()
    if listed not in ("close", "keep-alive"):
        dropped |= {name.strip() for name in listed.split(",")}
    # Bytes that are not UTF-8 arrive as surrogates, which cannot be written again.
    return CIMultiDict(
        [
            (name, value)
            for name, value in headers.items()
            if (lower := name.lower()) not in dropped and not lower.startswith(FAMILIES) and value.isprintable()
        ]
    )
