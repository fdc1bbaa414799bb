"""One request, from its first header to its line in the log."""

import random
import re
import time
from collections.abc import Mapping

import msgspec
from aiohttp import web

from gateway import telemetry
from gateway.server.shared import Gateway

SANE_ID = re.compile(r"[\w.:/+=@-]{1,128}", re.ASCII)


class Call:
    """One request. It keeps the config that it began with."""

    def __init__(self, gateway: Gateway, request: web.BaseRequest) -> None:
        self.gateway, self.request, self.config = gateway, request, gateway.folder.config
        self.began = time.monotonic()
        given = request.headers.get("X-Request-Id")
        self.id = given if given and SANE_ID.fullmatch(given) else request_id()
        self.headers = {"X-Request-Id": self.id}
        self.marker = request.headers.get("X-Lobes-Proxied")
        self.override = request.headers.get("X-Lobes-Override", "").lower() in ("true", "1", "yes")
        self.key = self.role = self.place = "none"
        self.peer: str | None = None
        self.outcome: str | None = None  # where the status alone would mislead
        self.first_byte: float | None = None
        self.response: web.StreamResponse | None = None

    async def begin(self, response: web.StreamResponse) -> None:
        response.headers.update(self.headers)
        if self.gateway.draining or self.request.content.exception():
            response.force_close()
        self.response = response
        await response.prepare(self.request)

    def mark_first_byte(self) -> None:
        self.first_byte = time.monotonic() - self.began

    def record(self, counted: bool) -> None:
        seconds, request = time.monotonic() - self.began, self.request
        status = self.response.status if self.response is not None else 499
        outcome = self.outcome or ("ok" if status < 400 else "client_error" if status < 500 else "server_error")
        if counted:
            metrics, labels = self.gateway.metrics, (self.role, outcome, self.place, self.key)
            metrics.durations[labels].add(seconds)
            if self.first_byte is not None:
                metrics.first_bytes[labels].add(self.first_byte)
        # Probes and the page poll all day, and would bury the rest.
        if counted or outcome != "ok" or "X-Request-Id" in request.headers:
            telemetry.log(
                f"{request.method} {request.rel_url.raw_path[:100]!a} {status} {outcome} {seconds * 1000:.0f}ms "
                f"role={self.role} place={self.peer or self.place} key={self.key} from={request.remote} id={self.id}"
            )


def request_id() -> str:
    return f"{random.getrandbits(96):024x}"


def json_reply(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, headers=headers, content_type="application/json")
