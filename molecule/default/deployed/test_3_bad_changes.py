"""Deploys that go wrong, and undo themselves or are mended."""

import os
import signal
import subprocess

import pytest

from tests.support.load import ask, steady_load, wait_until_whole
from tests.support.testbed import LOBES_DIR, PROJECT, changes, eventually, operator_environment, other_lobes


@pytest.fixture
def undone(mesh):
    inventory = mesh.inventory.read_text()
    yield
    mesh.inventory.write_text(inventory)


@pytest.mark.parametrize(
    ("fault", "timeout", "said", "logged"),
    [
        ("--never-healthy", 20, "cortex was not healthy after 20 s", "healthy=False"),
        ("--broken", 300, "cortex is healthy but cannot answer", "broken=True"),
    ],
    ids=["never healthy", "healthy but cannot answer"],
)
def test_a_bad_lane_rolls_back_stops_the_rollout_and_shows_its_log(mesh, key, undone, fault, timeout, said, logged):
    for name in ("spark", "thor"):
        mesh.edit_lane(name, "cortex", env={"FAKE_ENGINE": fault})
    before, model = mesh.container_ids(), mesh["spark"].capabilities()["cortex"]["model"]

    with steady_load(mesh, key, roles=["cortex"]):
        output = mesh.deploy("-e", f"lobes_start_timeout={timeout}", fails=True)

    assert said in output
    assert logged in output
    assert mesh.touched_since(before) == {("spark", "cortex")}
    headers, text = ask(mesh["spark"].client(key), "cortex")
    assert "X-Lobes-Proxied-By" not in headers
    assert model in text


def test_a_gateway_that_cannot_start_leaves_the_old_one_serving(mesh, key, tmp_path):
    broken = other_lobes(tmp_path, "main.py", 'raise SystemExit("this gateway is broken")')
    before = mesh.container_ids()

    with steady_load(mesh, key, roles=["embedder"]):
        output = mesh.playbook("-l", "spark", project=broken, fails=True)

    assert "this gateway is broken" in output
    assert mesh.container_ids() == before
    # It was built on the packages of the last one.
    assert "Successfully installed" not in mesh["spark"].shell(f"cat {LOBES_DIR}/logs/stage.log")


def test_a_deploy_killed_midway_is_mended_by_the_next(mesh, key):
    spark = mesh["spark"]
    old = spark.containers()["embedder"]["Id"]
    mesh.edit_lane("spark", "embedder", env={"FAKE_LOAD_SECONDS": "8"})
    mesh.edit_lane("thor", "reranker", env={"FAKE_LOAD_SECONDS": "1"})

    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(
        [*mesh.ansible, "site.yml"], cwd=PROJECT, env=operator_environment(), process_group=0, **quiet
    ) as deploy:
        try:
            eventually(lambda: spark.containers().get("embedder", {"Id": old})["Id"] != old)
        finally:
            os.killpg(deploy.pid, signal.SIGKILL)
    # The step that was running on the host dies too, so that it cannot finish the job by itself.
    spark.shell("systemctl kill --signal KILL ssh && systemctl restart ssh")
    assert "embedder" not in spark.ready_roles()

    mesh.deploy()

    wait_until_whole(mesh)
    for role in ("embedder", "reranker"):
        ask(mesh["orin"].client(key), role)
    assert not any(changes(mesh.playbook()).values())
