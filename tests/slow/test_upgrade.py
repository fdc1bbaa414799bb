"""A host that the first release deployed is taken over, and given back, while it serves."""

import os
import subprocess
import sys

import pytest
import yaml

from tests.support import fake_engine
from tests.support.box import Box, no_request_fails, script
from tests.support.commands import environment
from tests.support.first_release import unpack
from tests.support.mesh import eventually

pytestmark = pytest.mark.slow

ENGINE = f'#!/bin/sh\nexec {sys.executable} {fake_engine.__file__} "$@"\n'
VIRTUALENV_OF_LANES = """
import pathlib, sys, yaml
from lobesctl.planner import plan
from lobesctl.rendering.release import render_release
host = plan(yaml.safe_load(open(sys.argv[1]))["lobes"]["hosts"]).hosts["box"]
print(render_release(host, pathlib.Path("/nonexistent")).manifest.lanes["cortex"].runs_in)
"""


@pytest.fixture
def first_release(tmp_path):
    """Runs Python with that release's source."""
    source = unpack(tmp_path / "first")

    def python(code, *arguments):
        command, variables = [sys.executable, "-c", code, *map(os.fspath, arguments)], environment(PYTHONPATH=source)
        done = subprocess.run(
            command, cwd=source, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return python


def test_an_upgrade_and_its_rollback_fail_no_request_and_restart_no_lane(tmp_path, first_release):
    with Box(tmp_path, shape="spark-lobe", lobes_audio=True) as box:
        del box.vars["lobes_programs"]
        box.inventory.write_text(yaml.safe_dump({"lobes": {"hosts": {"box": box.vars}}}))
        virtualenv = box.root / first_release(VIRTUALENV_OF_LANES, box.inventory).strip()
        for name, text in {
            "bin/python3": ENGINE,
            "bin/transformers": ENGINE,
            "bin/hf": "#!/bin/sh\n",
            "complete": "",
        }.items():
            script(virtualenv / name, text)
        (box.root / "releases").mkdir()
        lobesctl = "from lobesctl.cli import main; main()"
        first_release(lobesctl, "deploy", "--apply", "-i", box.inventory)
        first_release(lobesctl, "up", "reranker", "--down", "--apply", "-i", box.inventory)
        lanes, old_gateway = set(box.processes("fake_engine")), box.get("/status").json["instance"]
        assert len(lanes) == 4

        def health():
            return {lane: each["health"] for lane, each in box.backends().items()}

        before = health()
        with (
            no_request_fails(lambda: box.chat("cortex")),
            no_request_fails(lambda: box.post("/v1/embeddings", {"model": "embedder", "input": "a"})),
        ):
            said = box.run("deploy", "--apply")
            assert (
                "To do: replace the gateway, load the new configuration, load the new keys, start the keeper." in said
            )
            assert box.get("/status").json["instance"] != old_gateway
            assert (set(box.processes("fake_engine")), health()) == (lanes, before)
            assert "No change." in box.run("deploy", "--apply")
            assert "drift     none" in box.run("doctor")

            box.run("rollback", "--apply")
            assert box.get("/status").json["instance"] == old_gateway
            assert (set(box.processes("fake_engine")), health()) == (lanes, before)

        # The keeper drives the first release's gateway too.
        [cortex] = box.processes("--port=" + str(box.port + 100))
        cortex.kill()
        eventually(lambda: set(box.processes("fake_engine")) - lanes and health() == before, 120)
