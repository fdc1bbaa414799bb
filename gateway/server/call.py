"""One request, from its first header to its line in the log."""

import asyncio
import random
import re
import time
from collections.abc import Mapping
from dataclasses import replace

import msgspec
from aiohttp import HttpVersion11, WSCloseCode, web

from gateway import telemetry
from gateway.errors import ApiError
from gateway.server import access
from gateway.server.buffers import Share
from gateway.server.connections import Connection
from gateway.server.shared import Gateway
from gateway.server.stream import EventStream
from gateway.upstream.events import error_event
from gateway.upstream.headers import SESSION
from gateway.usage.callers import ANYONE, NOBODY
from gateway.usage.limits import Allowance
from gateway.usage.meter import Meter

SANE_ID = re.compile(r"[\w.:/+=@-]{1,128}", re.ASCII)
CLOSE_CODES = {401: WSCloseCode.POLICY_VIOLATION, 403: WSCloseCode.POLICY_VIOLATION, 503: WSCloseCode.TRY_AGAIN_LATER}
FLOOD_PAUSE = (1, 3)  # seconds. They vary, or the flood would come back all at once.
ENDING_SECONDS = (
    0.25  # A client takes a stream's last event for its end, and may ask again before the stream has closed.
)


class Call:
    """One request. It keeps the config that it began with."""

    def __init__(self, gateway: Gateway, connection: Connection, request: web.BaseRequest) -> None:
        self.gateway, self.request, self.config = gateway, request, gateway.folder.config
        self.connection, self.began = connection, time.monotonic()
        given = request.headers.get("X-Request-Id")
        self.id = given if given and SANE_ID.fullmatch(given) else telemetry.request_id()
        self.headers = {"X-Request-Id": self.id}
        self.marker = request.headers.get("X-Lobes-Proxied")
        self.override = request.headers.get("X-Lobes-Override", "").lower() in ("true", "1", "yes")
        self.key = self.role = self.place = "none"
        self.caller = NOBODY
        self.meter: Meter | None = None
        self.peer: str | None = None
        self.outcome: str | None = None  # where the status alone would mislead
        self.first_byte: float | None = None
        self.heard = 0  # pieces of a long reply that the lane has sent, which show that it is not hung
        self.response: web.StreamResponse | None = None  # once the caller has had content. Comments are none.
        self.interruption: ApiError | None = None
        self._stream: EventStream | None = None
        self._shares: list[Share] = []
        self._allowance: Allowance | None = None
        self._task = asyncio.current_task()

    def authenticate(self) -> None:
        self.caller = access.authenticate(self.request, self.config)
        self.key = self.caller.name
        if self.caller.limits:
            self.marker, self.override = None, False
            if self.caller.limits.metrics_only and self.request.path != "/metrics":
                raise ApiError(403, "route_not_allowed", "This key opens only /metrics.")

    async def admit(self) -> None:
        """Count the request against its key's limits, or refuse it, before any of its body is read."""
        limits, allowance = self.caller.limits, self.gateway.allowances[self.key]
        assert limits
        # A realtime session is one open request with all that it asks for, and a spoken reply is one request.
        if in_session := self.request.headers.get(SESSION) in self.config.session_marks:
            a_minute = None if self.request.path == "/v1/audio/speech" else limits.requests_per_minute
            limits = replace(limits, concurrent=None, requests_per_minute=a_minute)
        if limits.concurrent is not None and allowance.open >= limits.concurrent:
            await asyncio.sleep(ENDING_SECONDS)
        now = time.monotonic()
        try:
            self.headers |= allowance.take(limits, self.gateway.ledger.tokens_today(self.key), now, time.time())
        except ApiError:
            if allowance.floods(now):
                await asyncio.sleep(random.uniform(*FLOOD_PAUSE))
            raise
        if in_session:
            allowance.open -= 1
        else:
            self._allowance = allowance

    def recheck(self) -> None:
        """After a reload, end the call if its key has been revoked, or has lost its lane."""
        # Rotating or adding a host's key must not cut a request, but a session would never end.
        spared = (self.caller is ANYONE or self._from_peer) and not isinstance(self.response, web.WebSocketResponse)
        if spared or self.caller is NOBODY:
            return
        try:
            caller = access.authenticate(self.request, self.gateway.folder.config)
            if caller.lanes != self.caller.lanes:  # for a call that has yet to choose its lane, or to fall back
                self.caller = msgspec.structs.replace(self.caller, lanes=caller.lanes)
            if self.role != "none":
                caller.check(self.role)
            if self.meter and self.meter.target:
                caller.check(self.meter.target.name)
        except ApiError as refusal:
            self.interrupt(refusal)

    def start_meter(self) -> Meter | None:
        """A request counts once, at the gateway where it entered the mesh."""
        if not self._from_peer:
            self.meter = Meter(self.request.path)
        return self.meter

    @property
    def _from_peer(self) -> bool:
        return self.marker is not None and self.caller.trusted

    @property
    def streaming(self) -> bool:
        """Whether the caller has had the 200 of a stream."""
        return self._stream is not None and self._stream.response is not None

    def expect_stream(self) -> EventStream:
        """From now on, a long wait gives the caller its 200, and comment lines."""
        if self._stream is None:
            self._stream = EventStream(self.request, self._prepare)
        return self._stream

    def share(self) -> Share:
        """A share of the buffers, which ends with the call at the latest."""
        self._shares.append(share := Share(self.gateway.buffers, self.config, self.key))
        return share

    async def begin(self, response: web.StreamResponse) -> None:
        if self._stream:
            self._stream.stop()
        self.response = response
        await self._prepare(response)

    async def fail(self, error: ApiError) -> web.StreamResponse:
        """Tell the caller of an error, in the way that is still open."""
        self.outcome, response = error.code, self.response
        if self._stream and self.streaming:
            return await self._stream.end(error_event(self.request.path, error, first=response is None))
        if response is None:
            return json_reply({"error": error.fields}, error.status, error.headers)
        if not isinstance(response, web.WebSocketResponse):
            raise ConnectionAbortedError  # the caller learns of it from a body that is cut short
        if not response.closed:
            await response.send_json({"type": "error", "event_id": f"event_{self.id}", "error": error.fields})
            await response.close(code=CLOSE_CODES.get(error.status, WSCloseCode.INTERNAL_ERROR))
        return response

    def interrupt(self, error: ApiError) -> None:
        """From outside the call's task: stop whatever it waits for, and have it fail."""
        if self._task and not self.interruption:
            self.interruption = error
            self._task.cancel()

    def close(self) -> None:
        if self._stream:
            self._stream.stop()
        for share in self._shares:
            share.release()
        if self._allowance:
            self._allowance.open -= 1
        # Either would keep this call alive until a collection.
        self._stream = self._task = None

    async def _prepare(self, response: web.StreamResponse) -> None:
        response.headers.update(self.headers)
        # Only the connection's end ends a stream in HTTP/1.0, and aiohttp would keep it open if the caller asked.
        if self.gateway.draining or self.request.content.exception() or self.request.version < HttpVersion11:
            response.force_close()
        await response.prepare(self.request)

    def mark_first_byte(self) -> None:
        self.first_byte = time.monotonic() - self.began

    def record(self, counted: bool) -> None:
        seconds, request = time.monotonic() - self.began, self.request
        status = self.response.status if self.response is not None else 200 if self.streaming else 499
        outcome = self.outcome or ("ok" if status < 400 else "client_error" if status < 500 else "server_error")
        if counted:
            metrics, labels = (
                self.gateway.metrics,
                (self.role, outcome, self.place, self.key, "peer" if self._from_peer else "client"),
            )
            metrics.durations[labels].add(seconds)
            if self.first_byte is not None:
                metrics.first_bytes[labels].add(self.first_byte)
        if (meter := self.meter) and meter.target and (meter.answered or outcome == "hung_up"):
            used, target = meter.used(), meter.target
            self.gateway.ledger.add(self.key, target.name, target.model.id, used)
            self.gateway.metrics.used[target.name, self.key].add(used)
        # Probes and the page poll all day, and would bury the rest.
        if counted or outcome != "ok" or "X-Request-Id" in request.headers:
            telemetry.log(
                f"{request.method} {request.rel_url.raw_path[:100]!a} {status} {outcome} {seconds * 1000:.0f}ms "
                f"role={self.role} place={self.peer or self.place} key={self.key} from={request.remote} id={self.id}"
            )


def json_reply(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, headers=headers, content_type="application/json")
