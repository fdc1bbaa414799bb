"""What a release stored opens whole in every later one.

`vN/` holds version N of each format that has one. A sample is never edited: add a version.
"""

import json
from dataclasses import asdict, fields
from pathlib import Path

import pytest

from contract import stored
from contract.catalog import Catalog
from contract.keys import Keys, Store
from contract.lease import Lease
from contract.release import Download, Manifest, Record
from contract.state import Marks, State
from tests.support.planning import released

HERE = Path(__file__).parent
KINDS = {
    "catalog.json": Catalog,
    "keys.json": Keys,
    "lane-keys.json": Keys,
    "lease.json": Lease,
    "marks.json": Marks,
    "record.json": Record,
    "release.json": Manifest,
    "secrets.json": Store,
    "state.json": State,
}


def holds(opened, sample):
    if isinstance(opened, dict) and "repo" in opened and isinstance(sample, list):  # a download of version 1
        return [opened["repo"], *(f"--include={pattern}" for pattern in opened["files"])] == sample
    if isinstance(sample, dict):
        return all(key in opened and holds(opened[key], value) for key, value in sample.items())
    if isinstance(sample, list):
        return len(opened) == len(sample) and all(map(holds, opened, sample))
    return opened == sample


def opened(version, name):
    return stored.load(KINDS[name], (HERE / version / name).read_bytes())


def newest(name):
    return next(field.default for field in fields(KINDS[name]) if field.name == "version")


@pytest.mark.parametrize("path", sorted(HERE.glob("v*/*.json")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_sample_opens_whole(path):
    assert holds(asdict(opened(path.parent.name, path.name)), json.loads(path.read_text()))


@pytest.mark.parametrize("name", KINDS)
def test_every_version_has_its_sample(name):
    versions = range(1, newest(name) + 1)
    assert [opened(f"v{version}", name).version for version in versions] == list(versions)


@pytest.mark.parametrize("name", KINDS)
def test_what_is_written_today_is_the_newest_sample(name):
    version = f"v{newest(name)}"
    sample = json.loads((HERE / version / name).read_text())
    added = {"limited": {}} if KINDS[name] is Keys else {}  # under version 1, which the first release must still open
    assert json.loads(stored.dump(opened(version, name))) == sample | added


def test_limited_keys_are_written_as_their_sample():
    sample = (HERE / "v1/limited/keys.json").read_bytes()
    assert stored.dump(stored.load(Keys, sample)) == sample


@pytest.mark.parametrize("path", ["config/catalog.json", "release.json"])
@pytest.mark.parametrize("runtime", ["docker", "native"])
def test_the_controller_renders_the_same_format_as_the_agent_writes(path, runtime):
    name, rendered = Path(path).name, released("cpu", runtime=runtime).files[path]
    assert json.loads(rendered)["version"] == newest(name)
    assert json.loads(rendered) == json.loads(stored.dump(stored.load(KINDS[name], rendered)))


@pytest.mark.parametrize("name", KINDS)
def test_a_file_of_version_1_that_was_opened_and_written_opens_the_same(name):
    """A rollback sends a host such a manifest, and a gateway of version 1 is given such a catalog."""
    once = opened("v1", name)
    assert stored.load(KINDS[name], stored.dump(once)) == once


def test_a_release_of_version_1_gets_typed_downloads():
    cortex = opened("v1", "release.json").lanes["cortex"]
    assert cortex.downloads[1] == Download(repo="mmangkad/Qwen3.6-27B-NVFP4", files=("*.json", "*.txt", "*.jinja"))
    assert cortex.gpu


def test_a_route_of_version_1_gets_the_task_of_its_role():
    catalog = opened("v1", "catalog.json")
    assert catalog.routes
    assert all(route.task == catalog.roles[name].task for name, route in catalog.routes.items())


@pytest.mark.parametrize("kind", dict.fromkeys(KINDS.values()))
def test_a_later_version_is_refused(kind):
    with pytest.raises(stored.TooNew, match="version 99"):
        stored.load(kind, b'{"version": 99}')


@pytest.mark.parametrize(
    ("kind", "content", "says"),
    [
        (Keys, b'{"own": ["a", 7]}', "$.own[] must be str"),
        (Keys, b"[]", "$ must be dict"),
        (Keys, b'{"own": [', "not JSON"),
        (State, b'{"instances": {"a": {}}}', "$.instances.a lacks `name`"),
        (Marks, b'{"lanes": {"a": "gone"}}', "$.lanes.a must be 'draining' or"),
        (Catalog, b'{"version": 1}', "no file of version 1"),
    ],
)
def test_a_damaged_file_is_refused_with_the_place(kind, content, says):
    with pytest.raises(stored.Unreadable) as refusal:
        stored.load(kind, content)
    assert says in str(refusal.value)
