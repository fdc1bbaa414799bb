"""Errors as vLLM writes them, which is OpenAI's shape, so that every lane fails alike."""

import logging
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler

log = logging.getLogger(__name__)


class Refusal(Exception):
    """Why a request cannot be served, in words for its caller. `param` names the field at fault."""

    def __init__(self, message: str, *, param: str | None = None, status: int = 400) -> None:
        super().__init__(message)
        self.param = param
        self.status = status

    def response(self) -> web.Response:
        kind = HTTPStatus(self.status).name.title().replace("_", "").removesuffix("Error") + "Error"
        error = {"message": str(self), "type": kind, "param": self.param, "code": self.status}
        return web.json_response({"error": error}, status=self.status)


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        return refusal.response()
    except web.HTTPError as error:
        return Refusal(f"{request.method} {request.path}: {error.text}", status=error.status).response()
    except Exception:
        log.exception("%s %s failed", request.method, request.path)
        return Refusal("The lane failed. `lobesctl logs` shows why.", status=500).response()
