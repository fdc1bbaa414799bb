"""The life of a `native` host, in order: real Ansible, supervisord and gateway, in front of fake engines."""

import socket
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager

import psutil
import pytest
import yaml

from lobesctl.rendering.release import render_release
from tests.support import fake_engine
from tests.support.commands import lobesctl
from tests.support.mesh import Host, eventually
from tests.support.planning import plan

pytestmark = pytest.mark.slow

ENGINE = f"""#!/bin/sh
[ "$DIE" ] && echo "$DIE" && exit 1
exec {sys.executable} {fake_engine.__file__} "$@" $FAULT
"""
HF = """#!/bin/sh
[ "$NO_HUB" ] && echo "$NO_HUB" && exit 1
exit 0
"""


class Box(Host):
    def __init__(self, folder):
        self.root, self.inventory = folder / "a folder", folder / "hosts.yml"
        super().__init__("box", "spark-lobe", card="cpu", ansible_python_interpreter=sys.executable)
        self.vars |= {"lobes_runtime": "native", "lobes_dir": str(self.root), "lobes_boot": False}
        self.vars |= {"lobes_hf_cache": str(folder / "weights"), "lobes_api_key": "sesame"}

    def install_fake_engines(self):
        release = render_release(plan({"box": self.vars}).hosts["box"], self.root).manifest
        virtualenv = self.root / release.lanes["cortex"].runs_in
        (virtualenv / "bin").mkdir(parents=True)
        (self.root / "releases").mkdir()
        for name, script in {"bin/python3": ENGINE, "bin/transformers": ENGINE, "bin/hf": HF, "complete": ""}.items():
            (virtualenv / name).write_text(script)
            (virtualenv / name).chmod(0o755)

    def run(self, *arguments, **options):
        self.inventory.write_text(yaml.safe_dump({"lobes": {"hosts": {"box": self.vars}}}))
        done = lobesctl(*arguments, "-i", self.inventory, **options)
        assert "sesame" not in done.stdout + done.stderr
        return done.stdout + done.stderr

    def pids(self):
        """The process that listens on each port of the host."""
        ports = {
            self.port: "gateway",
            self.port + 100: "cortex",
            self.port + 104: "embedder",
            self.port + 105: "reranker",
        }
        listening = (each for each in psutil.net_connections() if each.status == "LISTEN")
        return {ports[each.laddr.port]: each.pid for each in listening if each.laddr.port in ports}

    def ready(self):
        return {role for role, entry in self.get("/capabilities").json.items() if entry["ready"]}


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    box = Box(tmp_path_factory.mktemp("native"))
    box.install_fake_engines()
    yield box
    box.run("reset", "--apply")


@contextmanager
def no_embedding_fails(box):
    statuses, done = Counter(), threading.Event()

    def ask():
        while not done.wait(0.02):
            try:
                statuses[box.post("/v1/embeddings", {"model": "embedder", "input": "a"}).status] += 1
            except OSError as error:
                statuses[repr(error)] += 1

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert set(statuses) == {200}


def test_a_dry_run_changes_nothing(box):
    before = sorted(box.root.rglob("*"))
    said = box.run("deploy")
    assert "To do: start the gateway, start cortex, start embedder, start reranker." in said
    assert "+[program:vllm-primary]" in said
    assert sorted(box.root.rglob("*")) == before


def test_a_taken_port_is_named(box):
    with socket.create_server(("127.0.0.1", box.port)):
        assert str(box.port) in box.run("deploy", "--apply", status=1)


def test_a_failed_download_gives_its_cause(box):
    said = box.run("deploy", "--apply", status=1, NO_HUB="The hub is down.")
    assert "could not get the weights of HuggingFaceTB/SmolLM2-135M-Instruct" in said
    assert "The hub is down." in said


def test_a_failed_first_deploy_shows_the_log_and_keeps_its_healthy_lanes(box):
    box.vars["lobes_lanes"] = {"embedder": {"env": {"DIE": "Out of luck."}}}
    said = box.run("deploy", "--apply", status=1)
    assert "embedder died while starting. Its log ends:\nOut of luck." in said
    assert box.ready() == {"cortex"}


def test_the_next_deploy_carries_on_and_ends_with_a_curl_line_that_works(box):
    before = box.pids()
    box.vars["lobes_lanes"] = {}
    curl = next(line for line in box.run("deploy", "--apply").splitlines() if line.startswith("curl "))
    assert before.items() < box.pids().items()
    path = f"PATH={sys.prefix}/bin:$PATH"
    assert '"choices"' in subprocess.run(f"{path}; {curl}", shell=True, capture_output=True, text=True).stdout
    assert "No change." in box.run("deploy", "--apply")


def test_a_lane_that_cannot_answer_is_rolled_back(box):
    before = box.pids()
    box.vars["lobes_lanes"] = {"cortex": {"model": "acme/bad", "env": {"FAULT": "--broken"}}}
    with no_embedding_fails(box):
        said = box.run("deploy", "--apply", status=1)
    assert "cortex will be away" in said
    assert "cortex is healthy but cannot answer" in said
    assert "rolled back" in said
    assert box.chat("cortex").status == 200
    assert box.role("cortex")["model"] == "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert {lane for lane, _ in before.items() - box.pids().items()} == {"cortex"}


def test_a_new_gateway_and_a_rollback_lose_no_request(box):
    before = box.pids()
    box.vars |= {"lobes_lanes": {"reranker": {"enabled": False}}, "lobes_listen": ["127.0.0.1", "127.0.0.2"]}
    with no_embedding_fails(box):
        box.run("deploy", "--apply")
        assert box.ready() == {"cortex", "embedder"}
        assert "reranker" not in box.pids()
        eventually(lambda: not psutil.pid_exists(before["gateway"]))
        box.run("rollback", "--apply")
    assert box.ready() == {"cortex", "embedder", "reranker"}
    assert box.pids()["embedder"] == before["embedder"]
    box.vars |= {"lobes_lanes": {}, "lobes_listen": ["127.0.0.1"]}
    assert "No change." in box.run("deploy")


def test_a_stopped_role_stays_stopped_through_a_deploy_and_a_boot(box):
    assert "supervisorctl -c supervisord.conf stop 'vllm-rerank:*'" in box.run("up", "reranker", "--down")
    assert "reranker" in box.ready()
    box.run("up", "Reranker", "--down", "--apply")
    assert box.post("/v1/rerank", {}).code == (404, "role_not_loaded")
    assert "No change." in box.run("deploy", "--apply")

    subprocess.run([sys.executable, "-S", "-m", "agent", "halt"], cwd=box.root, check=True)
    assert box.pids() == {}
    booted = subprocess.run([sys.executable, "-S", "-m", "agent", "boot"], cwd=box.root, capture_output=True, text=True)
    assert booted.stdout == "cortex is up\nembedder is up\n"

    before = box.pids()
    box.run("up", "reranker", "--apply")
    assert before.items() < box.pids().items()
    assert box.ready() == {"cortex", "embedder", "reranker"}


@pytest.mark.parametrize(
    ("target", "says"),
    [("brain", "'brain' is no role"), ("muse", "Set a lobes_shape"), ("colleague-stack", "Set lobes_audio: true")],
)
def test_up_refuses_what_is_not_hosted(box, target, says):
    assert says in box.run("up", target, "--apply", status=1)


def test_down_stops_everything_and_reset_leaves_only_what_is_not_ours(box):
    box.run("down", "--apply")
    assert box.pids() == {}
    (box.root / "notes.txt").write_text("mine")
    box.run("reset", "--apply")
    assert [path.name for path in box.root.iterdir()] == ["notes.txt"]
    assert any((box.root.parent / "weights/hub").iterdir())


def test_a_folder_with_someone_elses_files_is_left_alone(box):
    (box.root / ".env").write_text("MINE=1")
    assert "holds .env, which lobes did not put there" in box.run("deploy", "--apply", status=1)
    box.run("reset", "--apply")
    assert (box.root / ".env").read_text() == "MINE=1"
