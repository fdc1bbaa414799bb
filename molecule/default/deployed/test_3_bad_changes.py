"""Deploys that go wrong, and undo themselves or are mended."""

import os
import signal
import subprocess

import pytest

from tests.support.load import ask, steady_load, wait_until_whole
from tests.support.testbed import PROJECT, changes, eventually, operator_environment


@pytest.fixture
def undone(mesh):
    inventory = mesh.inventory.read_text()
    yield
    mesh.inventory.write_text(inventory)


@pytest.mark.parametrize(("fault", "logged"), [("--never-healthy", "healthy=False"), ("--broken", "broken=True")])
def test_a_bad_lane_rolls_back_stops_the_rollout_and_shows_its_log(mesh, key, undone, fault, logged):
    for name in ("spark", "thor"):
        mesh.edit_lane(name, "cortex", env={"FAKE_ENGINE": fault})
    before, model = mesh.container_ids(), mesh["spark"].capabilities()["cortex"]["model"]

    with steady_load(mesh, key, roles=["cortex"]):
        output = mesh.deploy("-e", "lobes_start_timeout=20", fails=True)

    assert logged in output
    assert mesh.touched_since(before) == {("spark", "cortex")}
    headers, text = ask(mesh["spark"].client(key), "cortex")
    assert "X-Lobes-Proxied-By" not in headers
    assert model in text


def test_a_deploy_killed_midway_is_mended_by_the_next(mesh, key):
    spark = mesh["spark"]
    old = spark.containers()["embedder"]["Id"]
    mesh.edit_lane("spark", "embedder", env={"FAKE_LOAD_SECONDS": "5"})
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
    spark.shell("loginctl kill-user --signal KILL ops")
    assert "embedder" not in spark.ready_roles()

    mesh.deploy()

    wait_until_whole(mesh)
    for role in ("embedder", "reranker"):
        ask(mesh["orin"].client(key), role)
    assert not any(changes(mesh.playbook()).values())
