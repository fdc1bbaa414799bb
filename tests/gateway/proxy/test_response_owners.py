"""A stored response belongs to the key that made it."""

import json
import socket

import pytest
from yarl import URL

from lobes_gateway.usage.seal import Seal
from tests.support.mesh import Host

KEYS = {"alice": "alice-key", "bob": "bob-key", "guest": {"key": "guest-key", "lanes": ["cortex"]}}
ALICE = {"Authorization": "Bearer alice-key"}
OTHERS = [{"Authorization": f"Bearer {name}-key"} for name in ("bob", "guest")]
AS_A_PEER = {"X-Lobes-Proxied": "primary"}


def hosts():
    return (
        Host("back", "single-model", ["cortex"], lobes_api_key="back-key", lobes_client_keys=KEYS),
        Host("front", "gateway-only", lobes_proxy=True, lobes_api_key="front-key", lobes_client_keys=KEYS),
    )


def create(host, headers=ALICE, **fields):
    return host.post("/v1/responses", {"model": "cortex", "input": "hi", "store": True, **fields}, headers=headers)


def ids_in(stream):
    events = [json.loads(line[5:]) for line in stream.body.splitlines() if line.startswith(b"data:")]
    return {event["response"]["id"] for event in events if "response" in event}


def uses(host, made, headers):
    """Read it in both ways, continue it and cancel it."""
    return [
        *(host.get(f"/v1/responses/{made}{query}", headers=headers) for query in ("", "?stream=true")),
        create(host, headers, previous_response_id=made),
        host.post(f"/v1/responses/{made}/cancel", None, headers=headers),
    ]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_only_its_maker_reads_continues_or_cancels_a_response_at_any_host(mesh, door, lane, stream):
    lane.engine.tokens, lane.engine.tps = 5, 200
    reply = create(door, stream=stream)
    [made] = ids_in(reply) if stream else [reply.json["id"]]
    engine_id = list(lane.engine.stored)[-1]
    lane.seen.clear()
    refused = [
        reply for host in mesh for other in OTHERS for each in (made, engine_id) for reply in uses(host, each, other)
    ]
    refused += [reply for other in OTHERS for reply in uses(mesh["back"], engine_id, other | AS_A_PEER)]
    assert {reply.code for reply in refused} == {(404, "response_not_found")}
    assert not lane.seen

    for host in mesh:
        read, streamed, continued, cancelled = replies = uses(host, made, ALICE)
        assert {read.json["id"], cancelled.json["id"], *ids_in(streamed)} == {made}
        assert continued.status == 200
        assert not any(engine_id.encode() in reply.body for reply in replies)


def test_a_head_request_for_a_stream_gets_no_body(door, lane):
    path, url = f"/v1/responses/{create(door).json['id']}?stream=true", URL(door.origin)
    with socket.create_connection((url.host, url.port), timeout=30) as caller:
        caller.sendall(f"HEAD {path} HTTP/1.1\r\nHost: x\r\nX-Api-Key: alice-key\r\nConnection: close\r\n\r\n".encode())
        head, body = b"".join(iter(lambda: caller.recv(2**16), b"")).split(b"\r\n\r\n", 1)
    assert (head.split()[1], b"text/event-stream" in head, body) == (b"200", True, b"")


def test_a_new_gateway_knows_whose_a_response_is(mesh, door):
    made = create(door).json["id"]
    for host in mesh:
        host.stop()
    stored = mesh["back"]["cortex"].engine.stored
    mesh.reset()
    mesh["back"]["cortex"].engine.stored = stored
    assert [door.get(f"/v1/responses/{made}", headers=key).status for key in (ALICE, OTHERS[0])] == [200, 404]


@pytest.mark.parametrize("length", [10, 3 * 2**20], ids=["held", "piped"])
def test_a_reply_of_any_length_names_the_previous_response_as_its_caller_knows_it(door, lane, length):
    first = create(door).json["id"]
    engine_id = list(lane.engine.stored)[-1]
    rest = {"metadata": {"id": "resp_mine"}, "output": "x" * length}
    lane.answers(200, {"id": "resp_second", **rest, "previous_response_id": engine_id})
    reply = create(door, previous_response_id=first).json
    assert lane.seen[-1].json["previous_response_id"] == engine_id
    assert Seal("alice-key").open(reply.pop("id")) == "resp_second"
    assert reply == rest | {"previous_response_id": first}


@pytest.mark.parametrize("size", [1, 7, 100, 300])
def test_an_id_is_sealed_wherever_the_pieces_of_a_body_end(size):
    body = json.dumps({"id": "resp_new", "text": "x" * 700, "previous_response_id": "resp_old", "z": 1}).encode()
    seal = Seal("key")
    pieces = [seal.piece(body[start : start + size]) for start in range(0, len(body), size)]
    sealed = b"".join([*pieces, seal.piece(b"")])
    assert sealed == Seal("key").whole(body)
    assert b"resp_new" not in sealed and b"resp_old" not in sealed


def test_a_key_that_seals_a_path_itself_reaches_no_lane_with_it():
    assert Seal("key").open(Seal("key")._seal(b"resp_a/../../metrics").decode()) is None


def test_a_chosen_request_id_is_no_other_keys_id(door, lane):
    for key in (ALICE, OTHERS[0]):
        create(door, key, request_id="resp_1")
    assert len({"resp_1", *(seen.json["request_id"] for seen in lane.seen)}) == 3


@pytest.mark.parametrize(
    "fields",
    [{"conversation": "conv_1"}, {"input": [{"type": "item_reference", "id": "msg_1"}]}, {"input": [{"id": "msg_1"}]}],
)
def test_the_ways_to_stored_items_that_have_no_owner_are_refused(door, lane, fields):
    assert create(door, **fields).code == (400, "invalid_request")
    assert not lane.seen
    whole = [{"id": "msg_1", "role": "assistant", "content": "half an emoji: \ud83d"}]
    assert create(door, input=whole, conversation=None, previous_response_id=None).status == 200
