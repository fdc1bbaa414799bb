"""Three on-demand lanes on a host that has room for one, asked through every gateway."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.testbed import eventually

LANES = ("red", "green", "blue")
CLIENTS, TURNS = 8, 4
EVENTS = """docker events --filter event=start --filter event=die \
--format '{{.Action}} {{index .Actor.Attributes "lobes.lane"}}' > /tmp/events 2>&1 < /dev/null & echo $!"""


@contextmanager
def starts_and_ends(host):
    """Yields a list that is filled at the end: 1 for each start of one of the lanes, and -1 for each end."""
    changes, follower = [], int(host.shell(EVENTS))
    try:
        yield changes
    finally:
        events = [line.split() for line in host.shell(f"kill {follower}; cat /tmp/events").splitlines()]
    changes += [1 if words[0] == "start" else -1 for words in events if words[-1] in LANES]


def test_eight_clients_take_turns_on_three_lanes_and_no_two_ever_run(mesh, key):
    orin, gateways = mesh["orin"], list(mesh)
    lanes = {name: {"enabled": False} for name in ("cortex", "senses", "embedder", "reranker")}
    for name in LANES:
        lanes[name] = {"model": f"/srv/{name}", "image": "lobes-test-engine", "context": 512}
        lanes[name] |= {"on_demand": True, "idle_timeout": 5, "gpu_memory_utilization": 0.5}
        orin.shell(f"mkdir -p /srv/{name}")
    mesh.edit("orin", lobes_lanes=lanes, lobes_audio=False, lobes_memory_gib=2)

    def asleep():
        return all(orin.backends(key)[name]["health"] == "asleep" and not orin.copies(name) for name in LANES)

    def client(number):
        gateway = gateways[number % len(gateways)].client(key).with_options(timeout=300)
        for name in itertools.islice(itertools.cycle(LANES), number, number + TURNS):
            reply = gateway.chat.completions.create(model=name, messages=[{"role": "user", "content": "Who are you?"}])
            assert reply.choices[0].message.content == f"I am /srv/{name}."

    with starts_and_ends(orin) as changes:
        mesh.deploy()
        assert asleep()
        eventually(lambda: all(set(LANES) <= {each.id for each in host.client(key).models.list()} for host in mesh))
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(client, range(CLIENTS)))
        eventually(asleep)

    assert changes.count(1) >= 2 * len(LANES)
    assert max(itertools.accumulate(changes)) == 1
