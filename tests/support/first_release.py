"""The source of the first release, from git history, for the tests of an upgrade."""

import subprocess

from lobesctl.project import ROOT

COMMIT = "bf5ce72"


def unpack(folder):
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"this test needs the commit {COMMIT}: run `git fetch --unshallow`"
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder
