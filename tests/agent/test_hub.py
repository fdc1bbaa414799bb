import hashlib
import os
import random
import resource
import shutil
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agent import hub as fetcher
from agent.errors import StepFailed
from agent.hub_selection import select
from contract.release import Download
from tests.support import hub as stand_in
from tests.support.hub import Hub

REPO = "acme/model"
WEIGHTS = random.Random(0).randbytes(100_000)
BLOB = hashlib.sha256(WEIGHTS).hexdigest()
MODEL = {
    "config.json": b"{}",
    "model.safetensors": WEIGHTS,
    "onnx/a b#.onnx": b"onnx",
    "empty": b"",
    "copy.json": b"{}",
}


class Cache:
    def __init__(self, path):
        self.path, self.lines, self.created = path, [], []
        self.folder = path / "hub" / "models--acme--model"

    def fetch(self, repo=REPO, token=None, **selection):
        return fetcher.fetch(Download(repo=repo, **selection), self.path, token, self.lines.append, self.note)

    def note(self, path):
        assert not os.path.lexists(path)
        self.created.append(path)

    def files(self):
        return {path for path in (self.path / "hub").rglob("*") if not path.is_dir()}

    def model(self):
        """What an engine finds."""
        snapshot = self.folder / "snapshots" / (self.folder / "refs/main").read_text()
        return {str(path.relative_to(snapshot)): path.read_bytes() for path in snapshot.rglob("*") if path.is_file()}


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("HF_", "XDG_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(fetcher, "PAUSES", (0, 0))
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.publish(REPO, MODEL)
        yield hub


def transfers(hub):
    """The byte that each transfer of weights was asked to start at."""
    return [seen.start for seen in hub.seen if seen.path.startswith("/storage") and seen.path.endswith(".safetensors")]


def test_a_mirror_that_lists_only_a_branch_gives_the_whole_model(cache, hub):
    hub.lists_commits = False
    cache.fetch()
    assert cache.model() == MODEL


def test_a_model_lands_in_the_standard_layout_and_every_file_is_announced(cache):
    needed = cache.fetch()
    assert cache.model() == MODEL
    assert fetcher.repository(cache.path, REPO) == cache.folder
    assert next(cache.folder.glob("snapshots/*/model.safetensors")).readlink() == Path("../../blobs", BLOB)
    assert sorted(needed) == sorted(cache.files())
    assert {path for path in cache.created if path.suffix != ".partial"} == cache.files()
    assert cache.lines[-1] == "acme/model: 0 MiB of 0 MiB"


def test_the_owners_files_are_needed_but_neither_fetched_nor_claimed(cache, hub):
    blob = cache.folder / "blobs" / BLOB
    blob.parent.mkdir(parents=True)
    blob.write_bytes(WEIGHTS)
    needed = cache.fetch()
    assert blob in needed and blob not in cache.created
    cache.created.clear()
    assert cache.fetch() == needed
    assert (cache.created, transfers(hub)) == ([], [])


@pytest.mark.parametrize("harm", [Path.unlink, lambda blob: blob.write_bytes(b"short")])
def test_a_lost_or_shortened_blob_is_fetched_again(cache, harm):
    cache.fetch()
    harm(cache.folder / "blobs" / BLOB)
    cache.fetch()
    assert cache.model() == MODEL


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (("*.json",), {"config.json", "copy.json"}),
        (("*.onnx", "nothing"), {"onnx/a b#.onnx"}),
        (("onnx/",), {"onnx/a b#.onnx"}),
    ],
)
def test_patterns_choose_the_files(cache, patterns, names):
    cache.fetch(files=patterns)
    assert set(cache.model()) == names


GGUFS = [
    *("README.md", "imatrix.gguf", "m-BF16.gguf", "m-F16.gguf", "m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", "m.q4_k.gguf"),
    *("Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf", "m-Q2_K-00002-of-00002.gguf"),
]


@pytest.mark.parametrize(
    ("quant", "names", "chosen"),
    [
        ("", GGUFS, ["m-Q4_K_M.gguf"]),
        ("", ["imatrix.gguf", "z-Q8_0.gguf", "z-Q5_0.gguf"], ["z-Q5_0.gguf"]),
        ("f16", GGUFS, ["m-F16.gguf"]),
        ("Q4_K", GGUFS, ["m.q4_k.gguf"]),
        ("UD-Q4_K_M", GGUFS, ["m-UD-Q4_K_M.gguf"]),
        ("Q8_0", [*GGUFS, "mmproj-Q8_0.gguf"], [*GGUFS[7:9], "mmproj-Q8_0.gguf"]),
        ("Q8_0", [*GGUFS, "mmproj-F16.gguf", "Q8_0/mmproj.gguf"], [*GGUFS[7:9], "Q8_0/mmproj.gguf"]),
        ("F16", [*GGUFS, "mmproj-BF16.gguf", "mmproj-F16.gguf", "x/mmproj.gguf"], ["m-F16.gguf", "mmproj-F16.gguf"]),
    ],
)
def test_a_quantization_brings_its_parts_and_one_projector(quant, names, chosen):
    assert select(Download(repo=REPO, quant=quant), names) == chosen


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"repo": "acme/absent"}, "has no acme/absent to give .* set lobes_hf_token if it is private"),
        ({"repo": "acme/absent", "token": "t"}, "that the token is valid"),
        ({"repo": "../model"}, "Write it as owner/name"),
        ({"repo": "acme/gated"}, "is gated. Accept its terms at http.*/acme/gated, and set lobes_hf_token"),
        ({"repo": "acme/gated", "token": "other"}, "is gated.* the account that the token belongs to"),
        ({"repo": "acme/gated-text"}, "is gated"),
        ({"token": "two\nlines"}, "^the token for the hub has a space or a stray character in it. Copy it again.$"),
        ({"repo": "acme/absent", "revision": "0" * 40}, "has no acme/absent to give"),
        ({"revision": "0" * 40}, "no longer has the locked revision 000000000000. Run `lobesctl lock --upgrade`"),
        ({"revision": "../main"}, "is no commit"),
        ({"files": ("*.nemo",)}, r"no file that matches \*.nemo"),
        ({"quant": ""}, "has no GGUF file"),
        ({"repo": "acme/gguf", "quant": "Q6_K"}, "Choose one of BF16, F16, Q2_K, Q4_K_M, Q8_0, q4_k.$"),
        ({"repo": "acme/gguf", "quant": "Q2_K"}, "lacks some parts"),
    ],
)
def test_a_refusal_gives_the_cause_and_the_remedy(cache, hub, request_, message):
    hub.publish("acme/gated", MODEL, token="secret", gated=True)
    hub.publish("acme/gated-text", {"config.json": b"{}"}, token="secret", gated=True)
    hub.publish("acme/gguf", dict.fromkeys(GGUFS, b"gguf"))
    with pytest.raises(StepFailed, match=message):
        cache.fetch(**request_)
    assert not list(cache.path.glob("hub/*/snapshots"))


@pytest.mark.parametrize("name", ["../../../../out", "a/../../out", "{tmp}/out"])
def test_a_name_that_leaves_the_folder_is_refused(cache, hub, tmp_path, name):
    hub.publish(REPO, {name.format(tmp=tmp_path): b"x"})
    with pytest.raises(StepFailed, match="outside its folder"):
        cache.fetch()
    assert not cache.created


@pytest.mark.parametrize("source", ["argument", "environment", "login", "cache"])
def test_the_token_goes_to_the_hub_and_not_to_its_storage(cache, hub, monkeypatch, tmp_path, source):
    hub.repositories[REPO].token = "secret"
    if source in ("argument", "environment"):
        monkeypatch.setenv("HF_TOKEN", "secret" if source == "environment" else "outranked")
    else:
        folder = cache.path if source == "cache" else tmp_path / ".cache/huggingface"
        folder.mkdir(parents=True)
        (folder / "token").write_text("secret\n")
    with Hub() as storage:
        hub.storage, storage.repositories = storage, hub.repositories
        cache.fetch(token="secret" if source == "argument" else None)
    assert cache.model() == MODEL
    assert {seen.token for seen in storage.seen} == {None}


def test_a_proxy_is_used(cache, hub, monkeypatch):
    with Hub() as behind:
        monkeypatch.setenv("HF_ENDPOINT", behind.url)
        monkeypatch.setenv("http_proxy", hub.url)
        cache.fetch()
    assert (cache.model(), behind.seen) == (MODEL, [])


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        (["cut"] * 4, [0, 50_000, 75_000, 87_500, 93_750]),  # more than it would try without progress
        (["stall"], [0, 50_000]),
        (["cut", "no range"], [0, 50_000]),
        (["cut", "damage"], [0, 50_000, 0]),
    ],
)
def test_a_transfer_that_goes_wrong_carries_on(cache, hub, monkeypatch, faults, starts):
    if "stall" in faults:
        monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "2")
    hub.faults["model.safetensors"] = list(faults)
    hub.statuses = [503, 429]
    cache.fetch()
    assert (cache.model(), transfers(hub)) == (MODEL, starts)


def test_damaged_weights_never_reach_an_engine(cache, hub):
    hub.faults["model.safetensors"] = ["damage"] * 3
    with pytest.raises(StepFailed, match=r"model\.safetensors arrived damaged"):
        cache.fetch()
    assert not [*cache.folder.glob(f"blobs/{BLOB}*"), *cache.folder.glob("snapshots")]


@pytest.mark.parametrize(("status", "cause"), [(503, "503 Service Unavailable"), (200, "its answer is not a hub's")])
def test_a_hub_that_fails_is_named(cache, hub, status, cause):
    hub.statuses = [status] * 3
    with pytest.raises(StepFailed, match=f"from {hub.url}: {cause}.*run again"):
        cache.fetch()


def test_without_a_hub_only_what_the_cache_holds_is_served(cache, hub):
    needed = cache.fetch()
    hub.__exit__()
    assert cache.fetch() == needed
    assert "using the files in the cache" in cache.lines[-1]
    with pytest.raises(StepFailed, match="Connection refused"):
        cache.fetch(quant="Q8_0")
    (cache.folder / "blobs" / "other.incomplete").touch()
    with pytest.raises(StepFailed, match="Connection refused"):
        cache.fetch()


def test_a_write_that_fails_is_resumed_by_the_next_run(cache, hub):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, limits[1]))
    try:
        with pytest.raises(StepFailed, match=r"could not store acme/model in .* set lobes_hf_cache"):
            cache.fetch()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert cache.files() <= set(cache.created)
    cache.fetch()
    assert (cache.model(), transfers(hub)) == (MODEL, [0, 60_000])


def test_a_model_too_large_for_the_disk_is_not_begun(cache, hub, tmp_path):
    hub.repositories[REPO].commits[0].entries[1]["size"] = 2 * shutil.disk_usage(tmp_path).total
    with pytest.raises(StepFailed, match=r"it needs .* GiB more, and .* is free\. Free some space"):
        cache.fetch()
    assert not cache.created


def test_a_new_commit_does_not_hide_what_another_lane_loads(cache, hub):
    hub.publish(REPO, {"m-Q4_0.gguf": b"four", "m-Q8_0.gguf": b"eight"})
    cache.fetch(quant="Q4_0")
    hub.publish(REPO, {"m-Q4_0.gguf": b"FOUR", "m-Q8_0.gguf": b"EIGHT", "m-Q6_K.gguf": b"SIX"})
    cache.fetch(quant="Q8_0")
    assert cache.model() == {"m-Q4_0.gguf": b"four", "m-Q8_0.gguf": b"eight"}
    with pytest.raises(StepFailed, match=f"Or delete {cache.folder}"):
        cache.fetch(quant="Q6_K")
    del hub.repositories[REPO].commits[:-1]
    cache.fetch(quant="Q6_K")
    assert cache.model() == {"m-Q6_K.gguf": b"SIX"}


def test_a_locked_revision_is_fetched_and_not_the_newest(cache, hub):
    locked = hub.repositories[REPO].commits[0].id
    hub.publish(REPO, {"config.json": b"newer"})
    needed = cache.fetch(revision=locked)
    assert cache.model() == MODEL
    hub.__exit__()
    assert cache.fetch(revision=locked) == needed
    with pytest.raises(StepFailed, match="Connection refused"):
        cache.fetch(revision="0" * 40)


def test_another_revision_brings_only_what_differs_and_hides_nothing_from_a_running_lane(cache, hub):
    cache.fetch()
    locked = hub.publish(REPO, MODEL | {"config.json": b"newer"})
    cache.fetch(revision=locked)
    assert (cache.folder / "snapshots" / locked / "model.safetensors").read_bytes() == WEIGHTS
    assert (cache.model(), transfers(hub)) == (MODEL, [0])


def test_of_two_at_once_one_waits_and_nothing_is_fetched_twice(cache, hub):
    waiting = threading.Event()

    def report(line):
        if line.startswith("waiting"):
            waiting.set()

    hub.flowing.clear()
    with ThreadPoolExecutor() as pool:
        both = [pool.submit(fetcher.fetch, Download(repo=REPO), cache.path, None, report, cache.note) for _ in "ab"]
        waited = waiting.wait(60)
        hub.flowing.set()
    assert waited and both[0].result() == both[1].result()
    assert (cache.model(), transfers(hub)) == (MODEL, [0])


def test_files_come_side_by_side_with_progress_meanwhile(cache, hub, monkeypatch):
    def report(line):
        if len(transfers(hub)) == 3:
            hub.flowing.set()

    monkeypatch.setattr(fetcher, "REPORT_SECONDS", 0.01)
    hub.publish(REPO, {f"{n}.safetensors": bytes([n]) for n in range(3)})
    hub.flowing.clear()
    fetcher.fetch(Download(repo=REPO), cache.path, None, report, cache.note)
    assert transfers(hub) == [0, 0, 0]


def test_memory_does_not_grow_with_the_file(cache, hub):
    hub.publish(REPO, {"model.safetensors": bytes(32 << 20)})
    tracemalloc.start()
    try:
        cache.fetch()
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_the_stand_in_as_a_script_has_every_repository(cache, monkeypatch):
    with Hub() as free:
        monkeypatch.setenv("HF_ENDPOINT", free.url)
    monkeypatch.setattr(fetcher, "PAUSES", (0.1,) * 600)
    with subprocess.Popen([sys.executable, stand_in.__file__, str(free.server_port)]) as script:
        try:
            cache.fetch()
        finally:
            script.terminate()
    assert cache.model() == stand_in.ANY_MODEL
