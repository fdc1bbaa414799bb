"""Where keys and the tunnel's token go, and where they never do."""

import json
import shutil

from tests.support.load import ask
from tests.support.testbed import LOBES_DIR


def held_keys(host):
    keys = json.loads(host.shell(f"cat {LOBES_DIR}/config/keys.json"))
    return {*keys["own"], *keys["clients"].values(), *keys["peers"].values()}


def test_a_second_checkout_is_stopped_until_it_pulls_the_keys(mesh, key):
    shutil.rmtree(mesh.folder / ".secrets")

    assert "keys pull" in mesh.deploy(fails=True)
    ask(mesh["orin"].client(key), "embedder")

    mesh.lobesctl("keys", "pull")
    assert mesh.key() == key
    mesh.deploy()
    ask(mesh["orin"].client(key), "embedder")


def test_no_key_shows_in_verbose_output_artifacts_or_containers(mesh, tmp_path):
    mesh.edit("spark", lobes_client_keys={"editor": "sk-editor-3f9c1d7e5b"})
    shown = mesh.playbook("-vvv", "--diff", "--check") + mesh.playbook("-vvv", "--diff")
    assert mesh["spark"].get("/status", "sk-editor-3f9c1d7e5b")[0] == 200

    keys = set().union(*map(held_keys, mesh))
    shown += "".join(host.traces() for host in mesh)
    assert len(keys) == 5
    assert [key for key in keys if key in shown] == []
