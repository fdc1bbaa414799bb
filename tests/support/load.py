"""Clients of the test hosts: one request for any role, and a steady load of them."""

import contextlib
import threading
import time
from collections import Counter, namedtuple

import httpx2

from tests.support.testbed import HOSTS, eventually

ROLES = {"cortex", "senses", "embedder", "reranker", "stt", "tts"}
TOKENS = 20  # what the inventory tells each generate lane to stream, over two seconds
SLOW = {"FAKE_ENGINE": f"--tokens {TOKENS} --tps 10"}

Lost = namedtuple("Lost", "sent how")


def ask(client, role):
    """Use a role, and raise unless its answer is whole. Returns the reply's headers, and a chat's text."""
    text = ""
    match role:
        case "cortex" | "senses":
            messages = [{"role": "user", "content": f"It is {time.time()}."}]
            reply = client.chat.completions.with_raw_response.create(model=role, messages=messages, stream=True)
            words = [word for chunk in reply.parse() if (word := chunk.choices[0].delta.content)]
            assert len(words) == TOKENS
            text = "".join(words)
        case "embedder":
            reply = client.embeddings.with_raw_response.create(model=role, input="a sentence")
            assert len(reply.parse().data[0].embedding) == 384
        case "reranker":
            body = {"model": role, "query": "a cat", "documents": ["the dog", "a cat"]}
            reply = client.post("/rerank", body=body, cast_to=httpx2.Response)
            assert reply.json()["results"][0]["index"] == 1
        case "stt":
            reply = client.audio.transcriptions.with_raw_response.create(model=role, file=("a.wav", b"RIFF"))
            assert "Paris" in reply.parse().text
        case "tts":
            reply = client.audio.speech.with_raw_response.create(model=role, voice="", input="Hello")
            assert reply.content.startswith(b"RIFF")
    return reply.headers, text


def wait_until_whole(testbed):
    """A replica makes a role ready, so that alone does not say that each host has started its own lanes."""
    eventually(lambda: all(host.ready_roles() == ROLES and host.runs_its_lanes() for host in testbed))


@contextlib.contextmanager
def steady_load(testbed, key, roles=("cortex", "senses", "embedder"), hosts=HOSTS, may_lose=False):
    """Keep a request for each role open at every gateway, without retries. Yields the list of those that are lost."""
    answered, lost, stop = Counter(), [], threading.Event()

    def keep_asking(host, role):
        with host.client(key) as client:
            while not stop.wait(0.1):
                sent = time.monotonic()
                try:
                    ask(client, role)
                except Exception as error:
                    how = f"{time.strftime('%X')} {role} at {host.name}: {error!r} {error.__cause__ or ''}"
                    lost.append(Lost(sent, how))
                answered[host, role] += 1

    def wait_for_a_new_request_from_each():
        before = answered.copy()
        eventually(lambda: all(answered[caller] >= before[caller] + 2 for caller in callers))

    callers = [(testbed[name], role) for name in hosts for role in roles]
    threads = [threading.Thread(target=keep_asking, args=caller) for caller in callers]
    for thread in threads:
        thread.start()
    try:
        wait_for_a_new_request_from_each()
        yield lost
        wait_for_a_new_request_from_each()
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    report = "\n".join([f"{len(lost)} of {answered.total()} requests failed", *(each.how for each in lost[:20])])
    assert may_lose or not lost, report
    print(report)
