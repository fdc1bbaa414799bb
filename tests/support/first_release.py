"""The source of the first release, from git history, for the tests of an upgrade."""

import subprocess

import pytest

from lobesctl.project import ROOT
from tests.support import needs

COMMIT = "bf5ce72"


def unpack(folder):
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run([needs.program("git"), "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {COMMIT}: git fetch --unshallow")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder
