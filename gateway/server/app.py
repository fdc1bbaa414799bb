"""The routes, and what every request passes through."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web
from msgspec import Struct

from gateway.errors import ApiError, bad_request
from gateway.reports import routes as reports
from gateway.routing import inference
from gateway.routing.realtime import realtime
from gateway.server import access
from gateway.server.call import Call, json_reply, request_id
from gateway.server.shared import Gateway
from gateway.telemetry import log


class Endpoint(Struct, frozen=True):
    method: str
    handler: Callable[[Call], Awaitable[web.StreamResponse]]
    keyed: bool = True
    counted: bool = False  # in the metrics


generate = Endpoint("POST", partial(inference.by_model, "generate"), counted=True)
rerank = Endpoint("POST", partial(inference.by_model, "rerank"), counted=True)
one_model = Endpoint("GET", reports.model)
ROUTES = {
    "/v1/chat/completions": generate,
    "/v1/completions": generate,
    "/v1/responses": generate,
    "/v1/messages": generate,
    "/v1/messages/count_tokens": generate,
    "/v1/embeddings": Endpoint("POST", partial(inference.by_model, "embed"), counted=True),
    "/v1/rerank": rerank,
    "/v1/score": rerank,
    "/v1/audio/transcriptions": Endpoint("POST", inference.transcription, counted=True),
    "/v1/audio/speech": Endpoint("POST", inference.speech, counted=True),
    "/v1/realtime": Endpoint("GET", realtime, counted=True),
    "/v1/models": Endpoint("GET", reports.models),
    "/v1/models/supported": Endpoint("GET", reports.supported),
    "/status": Endpoint("GET", reports.status),
    "/metrics": Endpoint("GET", reports.metrics),
    "/health": Endpoint("GET", reports.health, keyed=False),
    "/capabilities": Endpoint("GET", reports.capabilities, keyed=False),
    **dict.fromkeys(reports.PAGE_FILES, Endpoint("GET", reports.page, keyed=False)),
}


class Connection(web.RequestHandler):
    __slots__ = ()

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        """aiohttp would answer broken HTTP in plain text, and log the bytes, which may hold a key."""
        error = bad_request("The request is not valid HTTP, or has a header over 8 KB.")
        response = json_reply({"error": error.fields}, error.status, {"X-Request-Id": request_id()})
        response.force_close()
        return response

    def log_exception(self, *_: object, exc_info: BaseException | None = None, **__: object) -> None:
        # A body with broken chunks has had its 400, but aiohttp meets it again as it skips the rest.
        if exc_info and not isinstance(exc_info, web.RequestPayloadError):
            _log_bug(exc_info)


class Server(web.Server):
    """aiohttp's low-level server: a dict routes faster than an Application, and leaves `Expect` until after the key."""

    def __init__(self, gateway: Gateway) -> None:
        super().__init__(partial(_serve, gateway), handler_cancellation=True)

    def __call__(self) -> Connection:
        return Connection(self, loop=asyncio.get_running_loop(), access_log=None, auto_decompress=False)  # type: ignore[arg-type]


async def _serve(gateway: Gateway, request: web.BaseRequest) -> web.StreamResponse:
    call, path = Call(gateway, request), request.path
    route = ROUTES.get(path) or (one_model if path.startswith("/v1/models/") else None)
    gateway.open_requests += 1
    try:
        response = await _answer(call, route)
        if not response.prepared:
            await call.begin(response)
        await response.write_eof()
        return response
    except (asyncio.CancelledError, ConnectionError):
        if not isinstance(call.response, web.WebSocketResponse):
            call.outcome = "hung_up"
        request.protocol.force_close()
        raise asyncio.CancelledError from None
    finally:
        gateway.open_requests -= 1
        call.record(route is not None and route.counted)


async def _answer(call: Call, route: Endpoint | None) -> web.StreamResponse:
    try:
        return await _dispatch(call, route)
    except ApiError as error:
        call.outcome = error.code
        return json_reply({"error": error.fields}, error.status, error.headers)
    except ConnectionError:
        raise
    except Exception as fault:
        _log_bug(fault)
        if call.response is not None:
            raise ConnectionAbortedError from fault
        bug = ApiError(500, "internal_error", "This is a bug in lobes. Please report it, with the gateway's log.")
        return json_reply({"error": bug.fields}, bug.status)


def _log_bug(fault: BaseException) -> None:
    """The frames only: an exception's text may quote a prompt."""
    log(f"Unexpected {type(fault).__name__}:\n{''.join(traceback.format_tb(fault.__traceback__))}")


def _dispatch(call: Call, route: Endpoint | None) -> Awaitable[web.StreamResponse]:
    request = call.request
    if (origin := request.headers.get("Origin")) is not None and (allowed := access.cors(request, call.config, origin)):
        call.headers |= allowed
        if request.method == "OPTIONS":
            return access.preflight(request)
    if route is None or route.keyed:
        call.key = access.authenticate(request, call.config)
    if route is None:
        message = "No such route. An OpenAI client's base URL ends in /v1; GET /capabilities gives each role's path."
        raise ApiError(404, "not_found", message)
    if request.method != route.method and (request.method, route.method) != ("HEAD", "GET"):
        raise ApiError(405, "method_not_allowed", f"This route takes {route.method}.", {"Allow": route.method})
    return route.handler(call)
