"""The README's commands, as written, but aimed at the test's own deployment of the demo."""

import re
import subprocess

import pytest

from lobesctl.project import ROOT
from tests.support import needs
from tests.support.commands import environment

pytestmark = pytest.mark.models

BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def shell(script, **variables):
    options = {"cwd": ROOT, "env": environment(**variables), "stdin": subprocess.DEVNULL}
    done = subprocess.run(["bash", "-ec", script], **options, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_make_targets_lead_to_the_demo_and_these_tests():
    printed = shell(BLOCKS[0].replace("make ", "make --dry-run "))
    assert re.search(r"lobesctl demo\n.*pytest", printed, re.DOTALL)


def test_the_demo_answers_the_requests(demo):
    needs.program("curl")
    printed = shell(BLOCKS[1].replace("http://127.0.0.1:8000", demo.url))
    assert '"choices"' in printed
    assert "reranker" in printed


def test_the_deploy_commands_run(demo):
    script = ". .venv/bin/activate\n" + BLOCKS[2].replace("-l thor", "-l local")
    printed = shell(script, ANSIBLE_INVENTORY=demo.inventory)
    assert printed.count("No change.") == 2
    assert "changed=0" in printed
