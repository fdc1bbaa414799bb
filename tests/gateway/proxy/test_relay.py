"""The relay's rules. Most run both direct and through a peer."""

import asyncio
import gzip
import threading
from collections import Counter
from contextlib import closing

import pytest
from aiohttp import ClientSession, HttpVersion, web

from tests.support.fake_engine import STREAM
from tests.support.mesh import CHAT, chat_body, eventually

ASK = chat_body("cortex", stream=True)
FIRST, DONE = b'data: {"a":1}\n\n', b"data: [DONE]\n\n"


def test_each_event_is_passed_on_as_soon_as_it_is_whole(door, lane):
    heard, second = threading.Event(), 'data: "你好 🦀"\r\n\r\n'.encode()
    lane.streams(FIRST + second[:8], heard, *(bytes([byte]) for byte in second[8:]), DONE)
    with closing(door.open("POST", CHAT, ASK)) as caller:
        reply = caller.getresponse()
        assert reply.headers.get_all("X-Accel-Buffering") == ["no"]
        assert reply.read1() == FIRST
        heard.set()
        assert reply.read() == second + DONE


@pytest.mark.parametrize(
    "sent", [b"data: " + b"x" * 3 * 2**20 + b"\n\n", FIRST + b"data: [DONE]"], ids=["huge", "open"]
)
def test_a_stream_that_ends_well_arrives_whole(door, lane, sent):
    lane.streams(sent)
    assert door.post(CHAT, ASK).body == sent


@pytest.mark.parametrize("version", ["1.1", "1.0"])
def test_a_stream_under_way_keeps_its_order_and_is_counted_however_its_events_are_cut(door, lane, version):
    tokens = [b'data: {"choices":[{"delta":{"content":"%d"}}]}\n\n' % number for number in range(12)]
    pieces = [*tokens[:6], b": ping\n\n", tokens[6][:20], tokens[6][20:] + tokens[7], *tokens[8:]]
    pieces += [b"event: x\n", FIRST, DONE]

    async def paced(request, answer):
        reply = web.StreamResponse(headers=STREAM)
        await reply.prepare(request)
        for piece in pieces:
            await reply.write(piece)
            await asyncio.sleep(0.02)
        return reply

    async def read():
        headers = {"Authorization": f"Bearer {door.key}"}
        async with (
            ClientSession(version=HttpVersion(*map(int, version.split("."))), headers=headers) as session,
            session.post(door.origin + CHAT, json=ASK) as reply,
        ):
            return await reply.read()

    def counted():
        return sum(row["output_tokens"] for row in door.get("/usage").json["data"])

    lane.script, before = paced, counted()
    assert asyncio.run(read()) == b"".join(pieces)
    eventually(lambda: counted() - before == len(tokens))


def test_when_a_lane_dies_a_half_sent_event_gives_way_to_an_error(door, lane):
    lane.streams(FIRST, b'data: {"half', then="die")
    first, error, rest = door.post(CHAT, ASK).body.split(b"\n\n")
    assert (first + b"\n\n", rest) == (FIRST, b"")
    assert error.startswith(b'data: {"error":{"message":"cortex on back failed mid-stream')
    assert len(lane.seen) == 1


@pytest.mark.parametrize("stream", [False, True], ids=["waiting", "mid-stream"])
def test_hanging_up_frees_the_lane(mesh, door, lane, stream):
    vars(lane.engine).update(tokens=2, tps=0.001)
    with closing(door.open("POST", CHAT, chat_body("cortex", stream=stream))) as caller:
        eventually(lambda: lane.engine.running == 1)
        if stream:
            with caller.getresponse() as reply:
                assert reply.read1()
    eventually(lambda: lane.engine.running == 0)
    eventually(lambda: mesh["back"].backends()["cortex"]["in_flight"] == 0)
    assert len(lane.seen) == 1


def test_a_pooled_connection_that_the_lane_closed_costs_nothing(door, lane):
    uses = Counter()

    async def once(request, answer):
        uses[request.protocol] += 1
        if uses[request.protocol] > 1:
            request.transport.abort()
        return await answer(request)

    lane.script = once
    assert {door.chat("cortex").status for _ in range(20)} == {200}
    assert max(uses.values()) == 2


def test_there_is_no_cap_on_concurrent_requests(door, lane):
    release = lane.holds()
    callers = [door.open("POST", CHAT, chat_body("cortex")) for _ in range(250)]
    eventually(lambda: len(lane.seen) == 250)
    release.set()
    for caller in callers:
        with closing(caller):
            assert caller.getresponse().status == 200


@pytest.mark.parametrize("size", [2**12, 2**16])
def test_a_reader_that_stalls_holds_the_lane_back(door, lane, size):
    sent, event = [0], b"data: " + b"x" * size + b"\n\n"

    async def flood(request, answer):
        reply = web.StreamResponse(headers=STREAM)
        await reply.prepare(request)
        while sent[0] < 2**29:
            writing = asyncio.ensure_future(reply.write(event))
            if (await asyncio.wait([writing], timeout=1))[1]:
                break
            sent[0] += len(event)
        writing.cancel()
        sent.append("stalled")
        return reply

    lane.script = flood
    with closing(door.open("POST", CHAT, ASK)):
        eventually(lambda: "stalled" in sent)
    # The kernel's socket buffers hold a few MB on each hop.
    assert 0 < sent[0] < 2**26


@pytest.mark.parametrize("size", [2, 3 * 2**20])
@pytest.mark.parametrize("framing", ["length", "chunked", "gzip"])
def test_other_replies_have_a_length(door, lane, framing, size):
    async def script(request, answer):
        body = gzip.compress(bytes(size)) if framing == "gzip" else bytes(size)
        reply = web.Response(body=body, headers={"Content-Encoding": "gzip"} if framing == "gzip" else {})
        if framing == "chunked":
            reply.enable_chunked_encoding()
        return reply

    lane.script = script
    reply = door.chat("cortex")
    assert (reply.headers["Content-Length"], reply.headers["Content-Encoding"]) == (str(size), None)
    assert reply.body == bytes(size)


def test_a_reply_that_breaks_off_is_an_error_and_not_a_short_answer(mesh, lane):
    async def script(request, answer):
        reply = web.StreamResponse(headers={"Content-Length": "100"})
        await reply.prepare(request)
        await reply.write(b"{")
        request.transport.close()
        return reply

    lane.script = script
    assert mesh["back"].chat("cortex").code == (502, "upstream_unavailable")


def test_end_to_end_headers_and_the_query_pass_but_cookies_and_hop_by_hop_headers_do_not(door, lane):
    private = {"Keep-Alive": "timeout=5", "Connection": "X-Hop", "X-Hop": "1"}
    lane.answers(200, headers={"Set-Cookie": "a=1", "Location": lane.url, "X-Engine": "yes", **private})
    sent = {"Cookie": "b=2", "anthropic-beta": "x", "X-Latin": b"\xe9", **private}
    for _ in range(2):
        reply = door.post("/v1/messages?beta=true&a=%26", chat_body("cortex"), headers=sent)
    request = lane.seen[-1]
    assert (request.path, request.headers["anthropic-beta"]) == ("/v1/messages?beta=true&a=%26", "x")
    assert not [name for name in ("Cookie", "Keep-Alive", "X-Hop", "X-Lobes-Proxied") if name in request.headers]
    assert not [name for name in ("Set-Cookie", "Location", "Keep-Alive", "X-Hop") if name in reply.headers]
    assert reply.headers["X-Engine"] == "yes"


def test_a_header_that_the_gateway_sets_reaches_the_lane_once_at_most(door, lane):
    sent = {"Content-Type": "text/plain", "Accept-Encoding": "br", "X-Request-Id": "mine"}
    sent |= {"X-Lobes-No-Fallback": "true", "X-Lobes-Engines-Left": "2"}
    assert door.post(CHAT, chat_body("cortex"), headers=sent).status == 200
    seen = lane.seen[-1].headers
    assert [seen.getall(name, []) for name in sent] == [["application/json"], ["identity"], ["mine"], [], []]


@pytest.mark.parametrize(
    "name", ["CF-Access-Client-Id", "CF-Access-Client-Secret", "Cf-Access-Authenticated-User-Email", "X-Forwarded-User"]
)
def test_what_a_proxy_says_of_the_caller_does_not_reach_the_lane(door, lane, name):
    assert door.post(CHAT, chat_body("cortex"), headers={name: "private"}).status == 200
    assert name not in lane.seen[-1].headers


def test_a_redirect_is_neither_followed_nor_passed_on(mesh, lane):
    lane.answers(307, headers={"Location": mesh["back"]["embedder"].url + CHAT})
    reply = mesh["back"].chat("cortex")
    assert (reply.code, reply.headers["Location"]) == ((502, "upstream_unavailable"), None)
    assert not mesh["back"]["embedder"].seen
