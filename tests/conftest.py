import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests run on one worker, in order. So do all that share the demo, which takes longest and goes first."""
    items.sort(key=lambda item: "demo" not in item.fixturenames)
    for item in items:
        item.add_marker(pytest.mark.xdist_group("demo" if "demo" in item.fixturenames else item.path.stem))
