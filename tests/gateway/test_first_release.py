"""A gateway of the first release and today's are each other's peers, as they are in the middle of an upgrade."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from contract.catalog import OnDemand
from tests.support import first_release
from tests.support.commands import environment
from tests.support.mesh import CHAT, Host, Mesh, chat_body, eventually

PLAN = """
import json, sys, msgspec
from lobesctl.planner import plan
sys.stdout.buffer.write(msgspec.json.encode(plan(json.load(sys.stdin)).hosts["old"].catalog))
"""


class Old(Host):
    """Planned and served by the first release's own code."""

    source = inventory = None

    def write(self, name, value):
        if name == "catalog.json":
            given = json.dumps(self.inventory).encode()
            value = subprocess.check_output([sys.executable, "-c", PLAN], input=given, **self._in_source())
        super().write(name, value)

    def start(self):
        with self.log.open("ab") as log:
            command = [sys.executable, "-m", "gateway", self.config]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._in_source())

    def _in_source(self):
        return {"cwd": self.source, "env": environment(PYTHONPATH=self.source)}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    coder = {"coder": {"model": "acme/coder"}}
    old = Old("old", "spark-lobe", ["cortex", "tts", *coder], lobes_lanes=coder, lobes_audio=True)
    new = Host("new", "thor-worker", ["worker", "embedder"], card="thor")
    old.vars["lobes_lanes"]["embedder"] = {"enabled": False}
    for host in (old, new):
        host.vars |= {"lobes_proxy": True, "lobes_api_key": f"{host.name}-key"}
    old.source, old.inventory = (
        first_release.unpack(tmp_path_factory.mktemp("first")),
        {"old": dict(old.vars), "new": new.vars},
    )
    old.vars["lobes_client_keys"] = {"laptop": "laptop-key", "guest": {"key": "guest-key", "concurrent": 1}}
    with Mesh(tmp_path_factory.mktemp("mesh"), old, new) as mesh:
        assert "reason" not in old.backends()["cortex"], "it is today's gateway that runs"
        yield mesh


BOTH_WAYS = pytest.mark.parametrize(("door", "peer", "role"), [("new", "old", "cortex"), ("old", "new", "worker")])


@BOTH_WAYS
def test_a_chat_and_a_stream_cross(mesh, door, peer, role):
    reply = mesh[door].chat(role)
    assert (reply.speaker, reply.headers["X-Lobes-Proxied-By"]) == (f"{peer}/{role}", mesh[peer].origin)
    streamed = mesh[door].post(CHAT, chat_body(role, stream=True)).body
    assert f"{peer}/{role}".encode() in streamed and streamed.endswith(b"data: [DONE]\n\n")


def test_after_a_rollback_a_limited_key_is_refused_and_never_unlimited(mesh):
    replies = (
        mesh["old"].chat("cortex", headers={"X-Api-Key": key}, keyed=False) for key in ("laptop-key", "guest-key")
    )
    assert [reply.status for reply in replies] == [200, 401]


def test_an_old_gateways_request_waits_for_a_lane_that_is_asleep(mesh):
    new = mesh["new"]
    instances = {"worker": new.instance("worker", on_demand=OnDemand(idle_timeout=0, hold_timeout=60))}
    new.state(instances=instances, marks={"worker": "asleep"})
    eventually(lambda: not mesh["old"].role("worker")["ready"])
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(mesh["old"].chat, "worker")
        eventually(lambda: new.backends()["worker"]["waiting"])
        new.state(instances=instances)
        assert reply.result().speaker == "new/worker"


def test_pooling_speech_and_a_named_lane_cross(mesh):
    assert mesh["old"].post("/v1/embeddings", {"input": "a"}).json["data"][0]["embedding"]
    assert mesh["new"].post("/v1/audio/speech", {"input": "a"}).body.startswith(b"RIFF")
    assert mesh["new"].chat("coder").speaker == "old/coder"


@BOTH_WAYS
@pytest.mark.parametrize("fault", ["dies", "answers 500"])
def test_each_learns_that_the_others_lane_fails_and_that_it_is_back(mesh, door, peer, role, fault):
    door, lane = mesh[door], mesh[peer][role]
    if fault == "dies":
        lane.stop()
    else:
        lane.engine.broken = True
    assert door.chat(role).code == (503, "backend_unavailable")
    eventually(lambda: door.link(role, peer)["fault"] == "unhealthy")
    assert not door.role(role)["ready"]
    lane.reset()
    eventually(lambda: door.role(role)["ready"])
    assert door.chat(role).speaker == f"{peer}/{role}"
