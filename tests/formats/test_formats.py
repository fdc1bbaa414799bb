"""What a release stored opens whole in every later one. A sample in this folder is never edited: add a version."""

import json
from pathlib import Path

import msgspec
import pytest

from agent.deployment import Record
from agent.manifest import Manifest, StepFailed
from gateway.catalog import Catalog, Keys, Marks
from lobesctl.keystore import Store

HERE = Path(__file__).parent
READERS = {
    "catalog.json": lambda stored: msgspec.convert(stored, Catalog),
    "keys.json": lambda stored: msgspec.convert(stored, Keys),
    "marks.json": lambda stored: msgspec.convert(stored, Marks),
    "release.json": Manifest.load,
    "record.json": lambda stored: Record(**stored),
    "secrets.json": lambda stored: msgspec.convert(stored, Store),
}


def holds(opened, stored):
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


@pytest.mark.parametrize("name", READERS)
def test_version_1_opens_whole(name):
    stored = json.loads((HERE / "v1" / name).read_text())
    assert holds(msgspec.to_builtins(READERS[name](stored)), stored)


def test_a_release_of_a_later_version_asks_for_an_upgrade():
    with pytest.raises(StepFailed, match="Upgrade lobes"):
        Manifest.load({"version": 2})
