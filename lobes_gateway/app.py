"""The table of HTTP routes, and the function that every request passes through."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web
from msgspec import Struct

from lobes_gateway.admin import metrics, models, page, reports, revocations, usage
from lobes_gateway.errors import ApiError, error_of_reply
from lobes_gateway.http import access
from lobes_gateway.http.request import Request
from lobes_gateway.http.server import CallerConnections
from lobes_gateway.proxy import handlers, responses, speech, tokens
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.proxy.gateway import Gateway
from lobes_gateway.realtime.session import realtime
from lobes_gateway.telemetry import bug
from lobes_gateway.usage import peer_usage


class Endpoint(Struct, frozen=True):
    method: str
    handler: Callable[[RequestContext], Awaitable[web.StreamResponse]]
    keyed: bool = True
    counted: bool = False  # in the metrics, and against a key's limits


async def _not_found(ctx: RequestContext) -> web.StreamResponse:
    message = "No such route. An OpenAI client's base URL ends in /v1; GET /capabilities gives each role's path."
    if ctx.path.startswith("/api/"):
        message = (
            "This gateway has OpenAI's and Anthropic's APIs, and not Ollama's. "
            "Set the client to an OpenAI-compatible provider, with this address and /v1 as its base URL."
        )
    raise ApiError(404, "not_found", message)


NOT_FOUND = Endpoint("GET", _not_found)
generate = Endpoint("POST", partial(handlers.json_request, "generate"), counted=True)
rerank = Endpoint("POST", partial(handlers.json_request, "rerank"), counted=True)
tokenizer = Endpoint("POST", tokens.tokenizer, counted=True)
cancel = Endpoint("POST", responses.cancel, counted=True)
ENDPOINTS = {
    "/v1/chat/completions": generate,
    "/v1/completions": generate,
    "/v1/responses": generate,
    "/v1/responses/input_tokens": generate,
    "/v1/messages": generate,
    "/v1/messages/count_tokens": generate,
    "/v1/embeddings": Endpoint("POST", partial(handlers.json_request, "embed"), counted=True),
    "/v1/rerank": rerank,
    "/v1/score": rerank,
    "/tokenize": tokenizer,
    "/detokenize": tokenizer,
    "/v1/audio/transcriptions": Endpoint("POST", speech.transcription, counted=True),
    "/v1/audio/speech": Endpoint("POST", speech.speech, counted=True),
    "/v1/audio/voices": Endpoint("GET", speech.voices),
    "/v1/realtime": Endpoint("GET", realtime, counted=True),
    "/v1/models": Endpoint("GET", models.models),
    "/v1/models/supported": Endpoint("GET", reports.supported),
    "/status": Endpoint("GET", reports.status),
    "/metrics": Endpoint("GET", metrics.metrics),
    "/usage": Endpoint("GET", usage.usage),
    peer_usage.PATH: Endpoint("GET", usage.taken, keyed=False),
    "/health": Endpoint("GET", reports.health, keyed=False),
    revocations.PATH: Endpoint("GET", revocations.answer, keyed=False),
    "/capabilities": Endpoint("GET", reports.capabilities, keyed=False),
    **dict.fromkeys(page.FILES, Endpoint("GET", page.file, keyed=False)),
    "/page/hello.wav": Endpoint("GET", page.recording, keyed=False),
    "/page/mesh.json": Endpoint("GET", page.mesh),
    "/page/usage.json": Endpoint("GET", page.usage),
}
PATTERNS = {
    re.compile(r"/v1/models/.*", re.DOTALL): Endpoint("GET", models.model),
    re.compile(rf"/v1/responses/{responses.ID.pattern}", re.ASCII): Endpoint("GET", responses.read, counted=True),
    re.compile(rf"/v1/responses/{responses.ID.pattern}/cancel", re.ASCII): cancel,
}
# Not every engine knows these paths.
SYNONYMS = {"/v2/rerank": "/v1/rerank", "/rerank": "/v1/rerank"}


class Server:
    """Uses aiohttp's low-level server: a dict routes faster than an Application, and `Expect` waits for the key."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.connections = CallerConnections(self.serve, lambda: gateway.folder.config.settings.read_timeout)
        self.requests: set[RequestContext] = set()

    async def serve(self, request: Request) -> web.StreamResponse:
        """Answer any request: find its endpoint, check its key and limits, run the handler, and record the outcome."""
        connection = request.connection
        ctx = RequestContext.of(self._gateway, request, SYNONYMS.get(request.path, request.path))
        endpoint = ENDPOINTS.get(ctx.path) or _by_pattern(ctx.path)
        self.requests.add(ctx)
        self.connections.idle.pop(connection, None)
        self.connections.make_room()
        try:
            try:
                response = _cors_preflight(ctx) if "Origin" in request.headers else None
                if response is None:
                    if endpoint.keyed:
                        ctx.authenticate()
                    if request.method != endpoint.method:
                        _check_method(request, endpoint)
                    if endpoint.counted and ctx.caller.limits:
                        await ctx.admit()
                    response = await endpoint.handler(ctx)
                if ctx.streaming and isinstance(response, web.Response):  # too late for a plain reply
                    raise error_of_reply(response.status, response.body if isinstance(response.body, bytes) else b"")
            except (Exception, asyncio.CancelledError) as fault:
                error = _as_api_error(ctx, fault)
                fault.__traceback__ = fault.__context__ = None  # their frames hold the body, and `fail` may wait
                response = await ctx.fail(error)
            if not response.prepared:
                await ctx.begin(response)
            await response.write_eof()
            return response
        except (asyncio.CancelledError, ConnectionError):
            if not isinstance(ctx.response, web.WebSocketResponse):
                ctx.outcome = ctx.outcome or "hung_up"
            connection.wire.close()
            raise asyncio.CancelledError from None
        finally:
            self.requests.discard(ctx)
            if connection in self.connections.open:
                self.connections.idle[connection] = None
            ctx.finish(endpoint.counted)


def _by_pattern(path: str) -> Endpoint:
    return next((endpoint for pattern, endpoint in PATTERNS.items() if pattern.fullmatch(path)), NOT_FOUND)


def _cors_preflight(ctx: RequestContext) -> web.StreamResponse | None:
    """Add the CORS headers of a listed origin, and return the reply if the request is its preflight."""
    allowed = access.cors(ctx.request, ctx.config, ctx.request.headers["Origin"])
    ctx.headers |= allowed
    return access.preflight(ctx.request) if allowed and ctx.request.method == "OPTIONS" else None


def _check_method(request: web.BaseRequest, endpoint: Endpoint) -> None:
    if endpoint is NOT_FOUND or (request.method, endpoint.method) == ("HEAD", "GET"):
        return
    if request.headers.get("Upgrade", "").lower() == "websocket":
        # Codex tries a WebSocket first, and falls back at once only on this status.
        raise ApiError(426, "upgrade_required", f"This route takes no WebSocket. Send a plain {endpoint.method}.")
    raise ApiError(405, "method_not_allowed", f"This route takes {endpoint.method}.", {"Allow": endpoint.method})


def _as_api_error(ctx: RequestContext, fault: BaseException) -> ApiError:
    """Return the error to send for what ended a handler. If the caller has gone, raise the fault again."""
    if isinstance(fault, ApiError):
        return fault
    if isinstance(fault, asyncio.CancelledError):
        if ctx.interruption and ctx.task and not ctx.task.uncancel():
            return ctx.interruption
        raise asyncio.CancelledError
    if isinstance(fault, ConnectionError):
        raise ConnectionResetError
    return bug(fault)
