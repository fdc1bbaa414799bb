import os
from pathlib import Path

import pytest

from tests.support import testbed


@pytest.fixture(scope="session")
def mesh():
    return testbed.Testbed(Path(os.environ["MOLECULE_EPHEMERAL_DIRECTORY"], "inventory"))


@pytest.fixture(scope="session")
def key(mesh):
    """The one key that a client needs for the whole mesh."""
    return mesh.key()
