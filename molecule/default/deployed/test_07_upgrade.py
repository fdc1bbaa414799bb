"""One host of the mesh runs the first release, and is upgraded and rolled back under load."""

import json

from tests.support import first_release
from tests.support.load import steady_load, wait_until_whole
from tests.support.testbed import changes, eventually

# That release fetched weights with a command of the lane's image.
WITH_HF = "FROM lobes-test-engine\nRUN ln -s /bin/true /opt/venv/bin/hf"


def test_an_upgrade_and_its_rollback_fail_no_request_and_restart_no_lane(mesh, key, tmp_path):
    thor = mesh["thor"]
    mesh.lobesctl("reset", "--apply", "-l", "thor")
    thor.shell(f"echo '{WITH_HF}' | docker build --tag lobes-test-engine-hf - && chown -R ops /home/ops/.cache")
    for lane in ("cortex", "reranker"):
        mesh.edit_lane("thor", lane, image="lobes-test-engine-hf")
    store = mesh.folder / ".secrets/keys.json"  # which goes back to what that release wrote
    keys = json.loads(store.read_text())
    store.write_text(json.dumps({"version": 1, "hosts": keys["hosts"], "clients": keys["clients"]}))
    mesh.playbook("-l", "thor", project=first_release.unpack(tmp_path))
    wait_until_whole(mesh)

    def lanes():
        return {lane: started for lane, started in thor.start_times().items() if lane != "gateway"}

    def gateway():
        return thor.get("/status", key)[1]["instance"]

    before, first = lanes(), gateway()
    with steady_load(mesh, key, roles=["cortex", "embedder", "reranker"]):
        mesh.deploy("-l", "thor")
        assert gateway() != first
        assert not any(changes(mesh.playbook("-l", "thor")).values())
        mesh.lobesctl("rollback", "--apply", "-l", "thor")
        assert gateway() == first

    eventually(lambda: thor.copies("gateway") == 1)
    assert lanes() == before
