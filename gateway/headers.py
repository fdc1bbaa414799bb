"""Which headers cross the gateway."""

from multidict import CIMultiDict, CIMultiDictProxy

# Hop-by-hop headers, and those that describe bytes which the gateway frames anew.
NEVER = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"}
    | {"transfer-encoding", "upgrade", "http2-settings", "content-length", "content-encoding", "x-request-id"}
)
# The caller's credentials, and what is addressed to this gateway and would mislead the next.
NOT_FORWARDED = NEVER | {
    *("authorization", "x-api-key", "api-key", "cookie", "cf-access-client-secret", "cf-access-jwt-assertion"),
    *("host", "origin", "expect", "accept-encoding", "forwarded", "x-forwarded-for", "x-forwarded-host"),
    *("x-forwarded-proto", "x-lobes-proxied", "sec-websocket-key", "sec-websocket-version"),
    *("sec-websocket-extensions", "sec-websocket-protocol"),
}
# Cookies, whatever may hold a lane's address, and what this gateway says for itself.
NOT_RETURNED = NEVER | {
    *("set-cookie", "location", "content-location", "link", "alt-svc", "refresh", "date", "server", "vary"),
    *("access-control-allow-origin", "access-control-allow-credentials", "access-control-expose-headers"),
    *("access-control-allow-headers", "access-control-allow-methods", "x-lobes-proxied-by"),
}


def without(headers: CIMultiDictProxy[str], dropped: frozenset[str]) -> CIMultiDict[str]:
    listed = headers.get("Connection", "close").lower()
    if listed not in ("close", "keep-alive"):
        dropped |= {name.strip() for name in listed.split(",")}
    # Bytes that are not UTF-8 arrive as surrogates, which cannot be written again.
    return CIMultiDict([(k, v) for k, v in headers.items() if k.lower() not in dropped and v.isprintable()])
