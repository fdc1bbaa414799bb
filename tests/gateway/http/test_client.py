"""The gateway's own HTTP client, against a server that says exactly what a test tells it to."""

import asyncio
import gzip
from contextlib import asynccontextmanager, closing, suppress

import pytest
import uvloop

from lobes_contract.catalog import GatewaySettings
from lobes_gateway.http import client as module
from lobes_gateway.http import pool
from lobes_gateway.http.client import FAULTS, Client, describe, is_silence, was_sent
from lobes_gateway.http.reply import MAX_UNREAD, Stale
from tests.support.mesh import free_port

OK = b"HTTP/1.1 200 OK\r\n"
HI = OK + b"Content-Length: 2\r\n\r\nhi"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
CLOSE, STALL = "close", "stall"


class Server:
    """Meets each request with the next script: bytes to send, and what to do then."""

    def __init__(self, scripts):
        self.scripts, self.requests, self.connections = list(scripts), 0, 0
        self.closed = asyncio.Event()

    async def serve(self, reader, writer):
        self.connections += 1
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\nbody"):
                self.requests += 1
                *pieces, last = self.scripts.pop(0)
                for piece in (*pieces, last):
                    if isinstance(piece, bytes):
                        writer.write(piece)
                        await writer.drain()
                if last == CLOSE:
                    break
        writer.close()
        self.closed.set()

    async def open(self, read_timeout=30):
        return closing(await self.client.post(self.url, [], (b"body",), GatewaySettings(read_timeout=read_timeout)))

    async def ask(self, **options):
        with await self.open(**options) as reply:
            return reply.status, await reply.read()

    async def headers(self):
        with await self.open() as reply:
            assert await reply.read() == b"hi"
            return dict(reply.headers)

    async def fault(self, **options):
        with pytest.raises(FAULTS) as raised:
            await self.ask(**options)
        return raised.value


@asynccontextmanager
async def serving(*scripts):
    server, port = Server(scripts), free_port()
    server.client, server.url = Client(), f"http://localhost:{port}/v1/x"
    server.listener = await asyncio.start_server(server.serve, "127.0.0.1", port)
    try:
        yield server
    finally:
        server.listener.close()
        await server.client.close()


def played(scenario, *scripts):
    async def play():
        async with serving(*scripts) as server:
            return await scenario(server), server

    return uvloop.run(play())


@pytest.mark.parametrize(
    ("script", "connections"),
    [
        ([HI], 1),
        ([b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nContent-Encoding: br\r\n\r\n", HI], 1),
        ([CHUNKED + b"1\r\nh\r\n1;x=y\r\ni\r\n0\r\nTrailer: 1\r\n\r\n"], 1),
        ([b"HTTP/1.1 200 OK\nContent-Length: 2\n\nhi"], 1),
        ([OK + b"Content-Encoding: gzip\r\nContent-Length: 22\r\n\r\n" + gzip.compress(b"hi")], 1),
        ([b"HTTP/1.0 200 OK\r\n\r\nhi", CLOSE], 2),
        ([OK + b"Connection: close\r\nContent-Length: 2\r\n\r\nhi"], 2),
        ([HI + OK + b"Content-Length: 5\r\n\r\nstray"], 2),
    ],
    ids=["length", "1xx first", "chunked", "bare LF", "gzip", "until close", "says close", "a reply too many"],
)
def test_a_reply_is_read_in_any_framing_and_its_connection_kept_only_if_sound(script, connections):
    async def twice(server):
        return [await server.ask(), await server.ask()]

    replies, server = played(twice, script, script)
    assert (replies, server.connections) == ([(200, b"hi")] * 2, connections)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ([HI[:-1], CLOSE], "it dropped the connection"),
        ([CHUNKED + b"2\r\nhi\r\n", CLOSE], "it dropped the connection"),
        ([b"SSH-2.0\r\n"], "its answer was not valid HTTP"),
        ([OK + b"X: " + b"x" * 2**20], "its answer was not valid HTTP"),
        ([OK + b"Content-Encoding: br\r\n\r\n"], "its answer was not valid HTTP"),
        ([OK + b"Content-Encoding: gzip\r\nContent-Length: 2\r\n\r\nhi"], "its answer was not valid HTTP"),
        ([b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n"], "its answer was not valid HTTP"),
    ],
    ids=["short", "no last chunk", "not HTTP", "endless header", "brotli", "not gzip", "upgrade"],
)
def test_a_broken_reply_is_a_fault_in_plain_words(script, cause):
    fault, _ = played(Server.fault, script)
    assert (describe(fault), was_sent(fault), is_silence(fault)) == (cause, True, False)


def test_a_reply_inherits_no_header_from_the_one_before_it_on_its_connection():
    zipped = b"Content-Encoding: gzip\r\nContent-Length: 22\r\n\r\n" + gzip.compress(b"hi")
    scripts = [
        [OK + b"X-First: 1\r\nConnection: X-Second\r\n" + zipped],
        [OK + b"X-Second: 2\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nX-Trailer: 1\r\n\r\n"],
        [b"HTTP/1.1 103 Early Hints\r\nX-Hint: 1\r\n\r\n", HI],
    ]

    async def scenario(server):
        return [await server.headers() for _ in scripts]

    headers, server = played(scenario, *scripts)
    assert (headers, server.connections) == ([{"X-First": "1"}, {"X-Second": "2"}, {}], 1)


@pytest.mark.parametrize(
    ("value", "passed"),
    [(b"a;\tb", {"X-Note": "a; b"}), ("é".encode(), {"X-Note": "é"}), (b"\xe9", {})],
    ids=["tab", "UTF-8", "Latin-1"],
)
def test_a_header_is_kept_only_as_text_that_can_be_written_again(value, passed):
    assert played(Server.headers, [OK + b"X-Note: " + value + b"\r\n" + HI.removeprefix(OK)])[0] == passed


def test_a_taker_is_offered_nothing_once_its_reader_has_stopped_waiting():
    offered = []

    def taker(piece):
        offered.append(piece)
        return True

    async def scenario(server):
        with await server.open() as reply:
            waiting = asyncio.ensure_future(reply.read_some(taker=taker))
            await asyncio.sleep(0)
            reply.received(b"taken")
            waiting.cancel()
            reply.received(b"kept")
            return await reply.read_some()

    assert (played(scenario, [CHUNKED, STALL])[0], offered) == (b"kept", [b"taken"])


def test_a_lane_that_keeps_sending_cannot_put_off_a_fault():
    async def scenario(server):
        with await server.open() as reply:
            reply.received(bytes(MAX_UNREAD + 1))
            reply.fail(ValueError("the caller's upload broke"))
            assert await reply.read_some()
            await asyncio.sleep(0.05)
            with pytest.raises(ValueError, match="upload broke"):
                await reply.read_some()

    played(scenario, [OK + b"Content-Length: %d\r\n\r\n" % 2**24, bytes(2**24)])


def test_a_refused_connection_is_known_not_to_have_been_sent():
    async def scenario(server):
        server.listener.close()
        return await server.fault()

    fault, _ = played(scenario)
    assert (describe(fault), was_sent(fault)) == ("connection refused", False)


def test_a_shorter_timeout_holds_on_a_connection_that_had_a_longer_one():
    async def scenario(server):
        await server.ask(read_timeout=3600)
        fault = await server.fault(read_timeout=0.05)
        await server.closed.wait()
        return fault

    assert is_silence(played(scenario, [HI], [STALL])[0])


def test_a_request_that_meets_the_close_of_a_kept_connection_is_told_so_and_sent_once(monkeypatch):
    async def scenario(server):
        await server.ask()
        return await server.fault()

    monkeypatch.setattr(module, "CROSSING", 3600)
    fault, server = played(scenario, [HI], [CLOSE], [HI])
    assert (type(fault), server.requests) == (Stale, 2)


@pytest.mark.parametrize(
    ("warm", "script", "crossing"),
    [(0, [CLOSE], 3600), (1, [CLOSE], -1), (1, [b"HTT", CLOSE], 3600)],
    ids=["on a new connection", "after a while", "after a byte"],
)
def test_a_request_that_may_have_run_is_not_taken_for_one_that_met_an_idle_close(monkeypatch, warm, script, crossing):
    async def scenario(server):
        for _ in range(warm):
            await server.ask()
        return await server.fault()

    monkeypatch.setattr(module, "CROSSING", crossing)
    fault, server = played(scenario, *[[HI]] * warm, script, [HI])
    assert (server.requests - warm, describe(fault), was_sent(fault)) == (1, "it dropped the connection", True)
    assert not isinstance(fault, Stale)


def test_an_idle_connection_is_closed_before_the_lane_would_close_it(monkeypatch):
    async def scenario(server):
        await server.ask()
        await asyncio.wait_for(server.closed.wait(), 30)
        return await server.ask()

    monkeypatch.setattr(pool, "KEEP_IDLE", 0.01)
    reply, server = played(scenario, [HI], [HI])
    assert (reply, server.connections) == ((200, b"hi"), 2)
