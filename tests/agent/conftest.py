import pytest

from tests.support.box import Box


@pytest.fixture
def box(tmp_path):
    """With one lane, `coder`, which is not deployed yet."""
    with Box(tmp_path) as box:
        box.lane("coder")
        yield box
