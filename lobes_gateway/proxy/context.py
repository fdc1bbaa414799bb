"""The state of one request, from its first header to its line in the log."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Mapping

import msgspec
from aiohttp import HttpVersion11, WSCloseCode, web
from msgspec import Struct

from lobes_gateway import telemetry
from lobes_gateway.config.callers import ANYONE, NOBODY, Caller, check_lane
from lobes_gateway.config.folder import Config
from lobes_gateway.config.table import Target
from lobes_gateway.errors import ApiError
from lobes_gateway.http import access
from lobes_gateway.http.body import BodyReader, arrived_body
from lobes_gateway.http.buffers import UNCOUNTED, BufferReservation
from lobes_gateway.http.event_stream import EventStream
from lobes_gateway.http.headers import REQUEST_ID, SESSION
from lobes_gateway.http.payload import Payload
from lobes_gateway.http.request import Request
from lobes_gateway.http.sse import error_event
from lobes_gateway.proxy.gateway import Gateway
from lobes_gateway.usage.estimates import SPEECH, audio_seconds
from lobes_gateway.usage.meter import Meter
from lobes_gateway.usage.recorder import Ended
from lobes_gateway.usage.seal import Seal
from lobes_gateway.usage.ticket import Ticket

SANE_ID = re.compile(r"[\w.:/+=@-]{1,128}", re.ASCII)
CLOSE_CODES = dict.fromkeys((401, 403, 429), WSCloseCode.POLICY_VIOLATION) | {503: WSCloseCode.TRY_AGAIN_LATER}


class RequestContext(Struct, eq=False):
    """One request. What it does not use stays at its default, and costs nothing."""

    gateway: Gateway
    config: Config  # the one in force when the request began
    request: Request
    path: str
    id: str
    headers: dict[str, str]  # for the reply
    began: float
    task: asyncio.Task[object] | None

    # Who asks.
    caller: Caller = NOBODY
    marker: str | None = None  # X-Lobes-Proxied: the lane that a peer asks for
    from_peer: bool = False  # then the request has been counted where it entered the mesh
    override: bool = False  # X-Lobes-Override
    ticket: Ticket | None = None  # of a limited key
    seal: Seal | None = None  # for the ids in a reply of the Responses API

    # What is asked, and who answers.
    payload: Payload | None = None
    role: str = "none"
    place: str = "none"
    peer: str | None = None
    on_content: Callable[[Target], None] | None = None  # while two targets race: ends the other attempt

    # The reply.
    meter: Meter | None = None
    heard: int = 0  # pieces of a long reply that the lane has sent, which show that it is not hung
    first_byte: float | None = None
    response: web.StreamResponse | None = None  # set once the caller has had content, which comments are not
    outcome: str | None = None  # set where the status alone would mislead
    interruption: ApiError | None = None

    _stream: EventStream | None = None
    _body_held: BufferReservation | None = None
    _reservations: tuple[BufferReservation, ...] = ()

    @staticmethod
    def of(gateway: Gateway, request: Request, path: str) -> "RequestContext":
        given = request.headers
        request_id = given.get(REQUEST_ID)
        if not (request_id and SANE_ID.fullmatch(request_id)):
            request_id = telemetry.request_id()
        headers: dict[str, str] = {REQUEST_ID: request_id}
        if "anthropic-version" in given or path.startswith("/v1/messages"):
            headers["request-id"] = request_id  # where Anthropic's SDKs look for it
        config, now, task = gateway.folder.config, time.monotonic(), asyncio.current_task()
        return RequestContext(gateway, config, request, path, request_id, headers, now, task)

    def authenticate(self) -> None:
        """Identify the caller by its key, and read the headers that a limited key may not use."""
        caller = self.caller = access.authenticate(self.request, self.config)
        if caller.limits is None:
            headers = self.request.headers
            if "X-Lobes-Proxied" in headers:
                self.marker, self.from_peer = headers["X-Lobes-Proxied"], caller.trusted
            if "X-Lobes-Override" in headers:
                self.override = headers["X-Lobes-Override"].lower() in ("true", "1", "yes")
        elif caller.limits.metrics_only and self.path != "/metrics":
            raise ApiError(403, "route_not_allowed", "This key opens only /metrics.")
        if self.path.startswith("/v1/responses") and caller is not ANYONE and not self.from_peer:
            self.seal = Seal(next(key for key, holder in self.config.callers.items() if holder is caller))

    async def admit(self) -> None:
        """Count the request against its key's limits, or refuse it, before any of its body is read."""
        assert self.caller.limits
        in_session = self.request.headers.get(SESSION) in self.config.session_marks
        self.ticket = Ticket(self.gateway.quotas, self.caller.name, self.caller.limits, self.headers)
        await self.ticket.admit(in_session=in_session, is_speech=self.path == SPEECH)

    def recheck(self) -> None:
        """After a reload, end the request if its key has been revoked, or has lost its lane."""
        # Rotating or adding a host's key must not cut a request, but a session would never end.
        spared = (self.caller is ANYONE or self.from_peer) and not isinstance(self.response, web.WebSocketResponse)
        if spared or self.caller is NOBODY:
            return
        try:
            caller = access.authenticate(self.request, self.gateway.folder.config)
            if caller.lanes != self.caller.lanes:  # the request may have yet to choose its lane, or to fall back
                self.caller = msgspec.structs.replace(self.caller, lanes=caller.lanes)
            if self.role != "none":
                check_lane(self.role, caller.lanes)
            if self.meter and self.meter.target:
                check_lane(self.meter.target.name, caller.lanes)
        except ApiError as refusal:
            self.interrupt(refusal)

    async def read_json(self) -> Payload:
        """Read the whole body as a JSON object. Only one that is large or still arriving needs a reservation."""
        body = arrived_body(self.request, self.config.settings)
        if body is None:
            self._body_held = self.reserve_buffer()
            body = await BodyReader(self.request, self.config.settings, self._body_held).whole()
        elif len(body) > UNCOUNTED:
            self._body_held = self.reserve_buffer()
            self._body_held.require(len(body))
        self.payload = Payload(body)
        return self.payload

    def reserve_buffer(self) -> BufferReservation:
        """Return a reservation of the gateway's buffers, which ends with the request at the latest."""
        reservation = BufferReservation(self.gateway.buffers, self.config, self.caller.name)
        self._reservations += (reservation,)
        return reservation

    def start_meter(self) -> None:
        """Count the request's usage, unless a peer sent it: a request counts only where it entered the mesh."""
        if self.from_peer:
            return
        self.meter = Meter(self.path, self.payload)
        if self.ticket and self.ticket.counts_tokens:
            if self.path == "/v1/realtime":
                self.meter.on_turn = self._charge_turn
            elif self.path.startswith("/v1/audio/"):
                self.ticket.reserve_audio(audio_seconds(self.request, ended=False))

    def _charge_turn(self, seconds: float) -> None:
        assert self.ticket
        try:
            self.ticket.charge_session(seconds)
        except ApiError as refusal:
            self.interrupt(refusal)

    def expect_stream(self) -> EventStream:
        """Return the caller's stream. From now on, a long wait gives the caller its 200, and comment lines."""
        if self._stream is None:
            self._stream = EventStream(self.request, self._prepare)
        return self._stream

    @property
    def streaming(self) -> bool:
        """Whether the caller has had the 200 of a stream."""
        return self._stream is not None and self._stream.response is not None

    def commit(self, target: Target) -> None:
        """Make this target's long reply the caller's. No other target will need the body now, so it is freed."""
        if self.on_content:
            self.on_content(target)
        self.mark_first_byte()
        if self.payload:
            if self.meter:
                self.meter.prompt_bytes = self.payload.text_size()
            self.payload.close()
        if self._body_held:
            self._body_held.release()

    def sealed(self, data: bytes) -> bytes:
        """Return a whole body, or whole events, with each response id tied to the caller's key."""
        return self.seal.whole(data) if self.seal else data

    def mark_first_byte(self) -> None:
        self.first_byte = time.monotonic() - self.began

    def begin(self, response: web.StreamResponse) -> Awaitable[object]:
        """Send the status and headers of the reply."""
        if self._stream:
            self._stream.stop()
        self.response = response
        return self._prepare(response)

    def _prepare(self, response: web.StreamResponse) -> Awaitable[object]:
        request = self.request
        response.headers.update(self.headers)
        # Only the connection's end ends a stream in HTTP/1.0, and aiohttp would keep it open if the caller asked.
        if self.gateway.draining or request.content.exception() or request.version < HttpVersion11:
            response.force_close()
        return response.prepare(request)

    async def fail(self, error: ApiError) -> web.StreamResponse:
        """Send the caller an error: as a reply, an event or a WebSocket message, whichever is still possible."""
        self.outcome, response = error.code, self.response
        is_refusal = error.status == 429 or (error.status == 403 and self.place == "none")
        if self.ticket and response is None and is_refusal:
            await self.ticket.refuse()
        if self._stream and self.streaming:
            return await self._stream.end(error_event(self.path, error, first=response is None))
        if response is None:
            return json_reply(error.body(anthropic="request-id" in self.headers), error.status, error.headers)
        if not isinstance(response, web.WebSocketResponse):
            raise ConnectionAbortedError  # the caller sees a body that is cut short
        if not response.closed:
            await response.send_json({"type": "error", "event_id": f"event_{self.id}", "error": error.fields})
            await response.close(code=CLOSE_CODES.get(error.status, WSCloseCode.INTERNAL_ERROR))
        return response

    def interrupt(self, error: ApiError) -> None:
        """Make the request fail with this error, whatever it waits for. Other tasks call this."""
        if self.task and not self.interruption:
            self.interruption = error
            self.task.cancel()

    def finish(self, counted: bool) -> None:
        """Hand the request to the recorder, and release what it holds."""
        meter = self.meter
        # Work that the engine did not count is not free to a key that has `tokens_per_day`.
        if meter and (self.outcome == "hung_up" or (self.ticket and self.ticket.counts_tokens)):
            self._record_estimate(meter, counted)
        else:
            self._record(counted)
        if meter:
            meter.payload = None
        if self._stream:
            self._stream.stop()
        for reservation in self._reservations:
            reservation.release()
        if self.ticket:
            self.ticket.close()
        # These would keep the request alive until a garbage collection.
        self._stream = self.task = self.meter = self.payload = None

    def _record_estimate(self, meter: Meter, counted: bool) -> None:
        meter.estimating = True
        if self.ticket and self.ticket.counts_tokens and self.path.startswith("/v1/audio/"):
            meter.assumed_seconds = audio_seconds(self.request, ended=True)
        self._record(counted)
        self.gateway.recorder.flush()  # while the meter has the body

    def _record(self, counted: bool) -> None:
        request = self.request
        status = self.response.status if self.response is not None else 200 if self.streaming else 499
        # Probes and the page poll all day, and would bury the rest.
        if not (counted or self.outcome or status >= 400 or REQUEST_ID in request.headers):
            return
        ended = Ended(
            id=self.id,
            method=request.method,
            path=request.rel_url.raw_path[:100],
            remote=request.connection.remote,
            key=self.caller.name,
            from_peer=self.from_peer,
            role=self.role,
            place=self.place,
            peer=self.peer,
            status=status,
            outcome=self.outcome,
            seconds=time.monotonic() - self.began,
            first_byte=self.first_byte,
            counted=counted,
            meter=self.meter,
        )
        self.gateway.recorder.add(ended)


def json_reply(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, headers=headers, content_type="application/json")
