"""Locked revisions, from the fetch to the start of an engine and to `prune`."""

import os
from dataclasses import replace

import pytest

from agent import prune, weights
from agent.deployment import Deployment
from contract.release import Download
from tests.support.hub import Hub
from tests.support.planning import released

REPO = "acme/model"


class Host:
    def __init__(self, path, hub):
        (path / "logs").mkdir()
        self.deployment, self.folder = Deployment(str(path)), path / "hub/models--acme--model"
        self.base = replace(released("spark", "single-model").manifest, hf_cache=str(path))
        self.revisions = [
            hub.publish(REPO, {"config.json": config, "model.safetensors": b"weights"}) for config in (b"old", b"new")
        ]

    def release(self, revision):
        cortex = replace(self.base.lanes["cortex"], downloads=(Download(repo=REPO, revision=revision),))
        return replace(self.base, services=(self.base.gateway, cortex)), cortex

    def fetch(self, revision):
        release, cortex = self.release(revision)
        assert not weights.are_here(release, cortex.downloads[0])
        weights.fetch(self.deployment, release, cortex.downloads[0], None)
        assert weights.are_here(release, cortex.downloads[0])

    def start(self, revision):
        """The config that an offline engine then loads."""
        weights.make_current(*self.release(revision))
        return (self.folder / "snapshots" / (self.folder / "refs/main").read_text() / "config.json").read_bytes()


@pytest.fixture
def host(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "XDG_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        yield Host(tmp_path, hub)


def test_an_engine_finds_its_revision_after_an_upgrade_and_after_a_rollback(host):
    old, new = host.revisions
    for revision in (None, old, new):
        host.fetch(revision)
    assert [host.start(revision) for revision in (old, new, old, None)] == [b"old", b"new", b"old", b"new"]


def test_weights_of_the_first_release_do_not_count_against_the_disk_again(host):
    locked = host.release(host.revisions[0])
    assert weights.lacking_gib(*locked) == locked[1].weights_gib > 0
    release, cortex = host.release(None)
    host.folder.mkdir(parents=True)
    weights.receipt(release, cortex.downloads[0]).touch()
    assert weights.lacking_gib(*locked) == 0


def test_pruning_a_revision_keeps_what_the_next_one_shares(host):
    old, new = host.revisions
    host.fetch(old)
    host.fetch(new)
    unused = prune._unused_weights(host.deployment.record().fetched, [host.release(new)[0]])
    prune._remove(host.folder, unused[host.folder])
    assert sorted(blob.read_bytes() for blob in (host.folder / "blobs").iterdir()) == [b"new", b"weights"]
    assert host.start(new) == b"new"
    host.fetch(old)
