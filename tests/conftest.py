import pytest


def group(item):
    return "demo" if item.path.parent.name == "models" else item.path.stem


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests run on one worker, in order. So do all that share the demo, which takes longest and goes first."""
    items.sort(key=lambda item: group(item) != "demo")
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))
