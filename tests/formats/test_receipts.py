"""A receipt in the Hugging Face cache says that a download is whole, so its name is a format too."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from agent import weights
from agent.deployment import Deployment
from contract import stored
from contract.release import Manifest
from tests.support.hub import Hub

HERE = Path(__file__).parent
GGUF = "hub/models--unsloth--Qwen3-4B-GGUF"


def release(version, cache):
    return replace(stored.load(Manifest, (HERE / version / "release.json").read_bytes()), hf_cache=str(cache))


def test_a_receipt_of_version_1_stands_for_the_whole_repository(tmp_path):
    old, repository = release("v1", tmp_path), tmp_path / "hub/models--mmangkad--Qwen3.6-27B-NVFP4"
    download = old.lanes["cortex"].downloads[1]
    repository.mkdir(parents=True)
    assert not weights.are_here(old, download)
    shutil.copy(HERE / "v1/receipt.txt", repository / ".lobes-645580f12991")
    assert weights.are_here(old, download)
    assert weights.files(old, download) == [repository]


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "XDG_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "logs").mkdir()
    new = release("v2", tmp_path)
    [download] = new.lanes["tiny"].downloads
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.publish(download.repo, {"Qwen3-4B-Q4_K_M.gguf": b"wanted", "Qwen3-4B-Q8_0.gguf": b"not wanted"})
        weights.fetch(Deployment(str(tmp_path)), new, download, None)
    return new, download


def test_a_download_writes_a_receipt_of_version_2(fetched, tmp_path):
    assert (tmp_path / GGUF / ".lobes-cd884b761653").read_bytes() == (HERE / "v2/receipt.txt").read_bytes()


def test_a_receipt_of_version_2_holds_only_while_its_files_are_there(fetched, tmp_path):
    assert weights.are_here(*fetched)
    [blob] = (tmp_path / GGUF / "blobs").iterdir()
    blob.unlink()
    assert not weights.are_here(*fetched)
