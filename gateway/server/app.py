"""The routes, and what every request passes through."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web
from msgspec import Struct

from gateway.errors import ApiError, error_of_reply
from gateway.reports import page
from gateway.reports import routes as reports
from gateway.routing import inference, stored, tokens
from gateway.routing.realtime import realtime
from gateway.server import access
from gateway.server.call import Call
from gateway.server.connections import Connection, Connections
from gateway.server.shared import Gateway
from gateway.telemetry import bug


class Endpoint(Struct, frozen=True):
    method: str
    handler: Callable[[Call], Awaitable[web.StreamResponse]]
    keyed: bool = True
    counted: bool = False  # in the metrics, and against a key's limits


generate = Endpoint("POST", partial(inference.by_model, "generate"), counted=True)
rerank = Endpoint("POST", partial(inference.by_model, "rerank"), counted=True)
tokenizer = Endpoint("POST", tokens.tokenizer, counted=True)
ROUTES = {
    "/v1/chat/completions": generate,
    "/v1/completions": generate,
    "/v1/responses": generate,
    "/v1/messages": generate,
    "/v1/messages/count_tokens": generate,
    "/v1/embeddings": Endpoint("POST", partial(inference.by_model, "embed"), counted=True),
    "/v1/rerank": rerank,
    "/v1/score": rerank,
    "/tokenize": tokenizer,
    "/detokenize": tokenizer,
    "/v1/audio/transcriptions": Endpoint("POST", inference.transcription, counted=True),
    "/v1/audio/speech": Endpoint("POST", inference.speech, counted=True),
    "/v1/audio/voices": Endpoint("GET", inference.voices),
    "/v1/realtime": Endpoint("GET", realtime, counted=True),
    "/v1/models": Endpoint("GET", reports.models),
    "/v1/models/supported": Endpoint("GET", reports.supported),
    "/status": Endpoint("GET", reports.status),
    "/metrics": Endpoint("GET", reports.metrics),
    "/usage": Endpoint("GET", reports.usage),
    "/health": Endpoint("GET", reports.health, keyed=False),
    "/capabilities": Endpoint("GET", reports.capabilities, keyed=False),
    **dict.fromkeys(page.FILES, Endpoint("GET", page.file, keyed=False)),
    "/page/hello.wav": Endpoint("GET", page.recording, keyed=False),
    "/page/mesh.json": Endpoint("GET", page.mesh),
    "/page/usage.json": Endpoint("GET", page.usage),
}
PATTERNS = {
    re.compile(r"/v1/models/.*", re.DOTALL): Endpoint("GET", reports.model),
    re.compile(rf"/v1/responses/{stored.ID.pattern}", re.ASCII): Endpoint("GET", stored.read, counted=True),
    re.compile(rf"/v1/responses/{stored.ID.pattern}/cancel", re.ASCII): Endpoint("POST", stored.cancel, counted=True),
}
# Not every engine knows these paths, nor does a peer of an earlier release.
SYNONYMS = {"/v2/rerank": "/v1/rerank", "/rerank": "/v1/rerank"}


class Server:
    """On aiohttp's low-level server: a dict routes faster than an Application, and `Expect` waits for the key."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.connections = Connections(self._serve)
        self.calls: set[Call] = set()

    async def _serve(self, connection: Connection, request: web.BaseRequest) -> web.StreamResponse:
        if request.path in SYNONYMS:
            request = request.clone(rel_url=request.rel_url.with_path(SYNONYMS[request.path], keep_query=True))
        call, path = Call(self._gateway, connection, request), request.path
        route = ROUTES.get(path) or next((PATTERNS[each] for each in PATTERNS if each.fullmatch(path)), None)
        self.calls.add(call)
        try:
            response = await _answer(call, route)
            if not response.prepared:
                await call.begin(response)
            await response.write_eof()
            return response
        except (asyncio.CancelledError, ConnectionError):
            if not isinstance(call.response, web.WebSocketResponse):
                call.outcome = call.outcome or "hung_up"
            connection.transport.close()
            raise asyncio.CancelledError from None
        finally:
            self.calls.discard(call)
            call.record(route is not None and route.counted)
            call.close()


async def _answer(call: Call, route: Endpoint | None) -> web.StreamResponse:
    try:
        response = await _dispatch(call, route)
        if not (call.streaming and isinstance(response, web.Response)):
            return response
        error = error_of_reply(response.status, response.body if isinstance(response.body, bytes) else b"")
    except ApiError as refusal:
        return await call.fail(refusal)
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if call.interruption is None or task is None or task.uncancel():
            raise
        error = call.interruption
    except ConnectionError:
        raise
    except Exception as fault:
        error = bug(fault)
    return await call.fail(error)


def _dispatch(call: Call, route: Endpoint | None) -> Awaitable[web.StreamResponse]:
    request = call.request
    if (origin := request.headers.get("Origin")) is not None and (allowed := access.cors(request, call.config, origin)):
        call.headers |= allowed
        if request.method == "OPTIONS":
            return access.preflight(request)
    if route is None or route.keyed:
        call.authenticate()
    if route is None:
        message = "No such route. An OpenAI client's base URL ends in /v1; GET /capabilities gives each role's path."
        raise ApiError(404, "not_found", message)
    if request.method != route.method and (request.method, route.method) != ("HEAD", "GET"):
        if request.headers.get("Upgrade", "").lower() == "websocket":
            # Codex tries a WebSocket first, and falls back at once only on this status.
            raise ApiError(426, "upgrade_required", f"This route takes no WebSocket. Send a plain {route.method}.")
        raise ApiError(405, "method_not_allowed", f"This route takes {route.method}.", {"Allow": route.method})
    return _within_limits(call, route) if route.counted and call.caller.limits else route.handler(call)


async def _within_limits(call: Call, route: Endpoint) -> web.StreamResponse:
    await call.admit()
    return await route.handler(call)
