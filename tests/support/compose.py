"""Real Compose v2, asked what it makes of a rendered folder."""

import json
import shutil
import subprocess
from functools import cache

import pytest


@cache
def _command():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version", "--short"], capture_output=True, text=True)
            if version.returncode == 0 and not version.stdout.startswith("1."):
                return command
    return pytest.skip("needs Compose v2: sudo apt install docker-compose-v2, or micromamba install docker-compose")


def compose_config(folder):
    (folder / "host.env").write_text("LOBES_UID=1000\nLOBES_GID=1000\nLOBES_HOME='/home/op'\n")
    command = [*_command(), "--env-file=host.env", "config", "--format=json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))  # it prints a file that could be interpolated again
