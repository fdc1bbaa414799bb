import pytest

# These take minutes each, so they start first, and the short files fill the gaps.
LONGEST = (
    *("demo", "test_vllm", "test_across", "test_native_rollout", "test_day_two", "test_monitoring"),
    *("test_llama_cpp", "test_keeper", "test_rollout"),
)


@pytest.fixture
def mesh(running_mesh):
    """The folder's own `running_mesh`, as it was before any test changed it."""
    running_mesh.render()
    running_mesh.reset()
    return running_mesh


def group(item):
    return "demo" if item.path.parent.name == "models" else item.path.stem


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests run on one worker, in order. So do all that share the demo."""
    items.sort(key=lambda item: LONGEST.index(group(item)) if group(item) in LONGEST else len(LONGEST))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))
