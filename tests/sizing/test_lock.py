"""`lobesctl lock` and `fit`, against a stand-in for the hub."""

import json
import socket
import sys
from pathlib import Path

import pytest
import yaml
from huggingface_hub import close_session, constants

from lobesctl.errors import Failure
from lobesctl.fleet import Fleet
from lobesctl.inventory import Inventory
from lobesctl.locking import as_model, inspect, lockfile
from lobesctl.locking import hub as hub_client
from lobesctl.locking.update import lock_models
from tests.sizing.test_gguf import written
from tests.support import shapes
from tests.support.commands import lobesctl
from tests.support.hub import Hub
from tests.support.planning import arguments, host

SAMPLE = Path(__file__).parents[1] / "formats/v1/lobes.lock"
MODEL = shapes.checkpoint(shapes.LLAMA_8B) | {"model.safetensors": bytes(1000)}


def point_at(monkeypatch, url):
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    with Hub() as hub:
        point_at(monkeypatch, hub.url)
        yield hub


def inventory(folder, lanes, **variables):
    hosts = {"box": host("spark", "gateway-only", lanes=lanes, **variables)}
    (folder / "hosts.yml").write_text(yaml.safe_dump({"lobes": {"hosts": hosts}}))
    return Inventory(sources=(str(folder / "hosts.yml"),), hosts=hosts, selected=("box",))


def revisions(locked):
    return {model: facts.revision for model, facts in locked.registry.facts.items()}


def test_a_revision_stays_until_it_is_upgraded(hub, tmp_path):
    first = {name: hub.publish(name, MODEL) for name in ("acme/a", "acme/b")}
    locked = inventory(tmp_path, {"a": {"model": "acme/a"}, "b": {"model": "acme/b"}})
    assert set(lock_models(locked, asked=True).changed) == set(first)
    assert not any("safetensors" in seen.path for seen in hub.seen)

    second = {name: hub.publish(name, MODEL | {"README.md": b"new"}) for name in first}
    hub.seen.clear()
    assert not lock_models(locked, asked=True).changed and not hub.seen
    lock_models(locked, asked=True, upgrade=["acme/b"])
    assert revisions(locked) == {"acme/a": first["acme/a"], "acme/b": second["acme/b"]}
    lock_models(locked, asked=True, upgrade=[])
    assert f"--revision={second['acme/a']}" in arguments(Fleet(locked).plan.hosts["box"], "a")
    with pytest.raises(Failure, match="Did you mean 'acme/b'"):
        lock_models(locked, asked=True, upgrade=["acme/bb"])


def test_quantizations_of_one_repository_share_its_revision(hub, tmp_path):
    header = Path(written(tmp_path / "m.gguf", "llama", {})).read_bytes()
    files = {"m-Q4_K_M.gguf": header, "m-Q8_0.gguf": header + bytes(500), "mmproj-F16.gguf": bytes(30)}
    revision, lanes = hub.publish("acme/m-GGUF", files), {"small": {"model": "acme/m-GGUF"}}
    lock_models(inventory(tmp_path, lanes), asked=True)
    hub.publish("acme/m-GGUF", files | {"README.md": b"new"})
    locked = inventory(tmp_path, lanes | {"large": {"model": "acme/m-GGUF:Q8_0"}})
    assert lock_models(locked, asked=True).changed["acme/m-GGUF:Q8_0"].weights_bytes == len(header) + 530
    assert set(revisions(locked).values()) == {revision}


def test_copies_in_other_formats_are_neither_counted_nor_fetched(hub):
    shards = {f"model-0000{part}-of-00002.safetensors": bytes(100) for part in (1, 2)}
    copies = dict.fromkeys(("original/model.safetensors", "metal/model.bin", "pytorch_model.bin"), bytes(200))
    hub.publish("acme/a", shapes.checkpoint(shapes.OSS_120B) | shards | copies)
    facts = inspect("acme/a")
    assert facts.weights_bytes == 200
    assert facts.files == ("config.json", "model-*-of-00002.safetensors", "tokenizer_config.json")


def test_each_refusal_of_the_hub_names_its_cause(hub, tmp_path):
    hub.publish("acme/gated", MODEL, token="hf_right", gated=True)
    hub.publish("acme/m-GGUF", {"m-Q8_0.gguf": b"<html>"})
    causes = {
        "acme/gated": "is gated. Accept its terms",
        "acme/lama": "has no model acme/lama. Check its spelling",
        "acme/m-GGUF:Q9": "no quantization Q9. Choose one of Q8_0",
        "acme/m-GGUF:Q8_0": "is no GGUF file",
        "acme/a b": "neither a hub id",
    }
    for model, cause in causes.items():
        with pytest.raises(Failure, match=cause):
            inspect(model)
    hub.statuses.append(503)
    with pytest.raises(Failure, match=r"answered 503 for acme/gated\. Try again"):
        inspect("acme/gated")
    assert lock_models(inventory(tmp_path, {"a": {"model": "acme/gated"}}, hf_token="hf_right"), asked=True).changed


@pytest.mark.parametrize("listens", [False, True], ids=["dead", "hung"])
def test_a_hub_that_does_not_answer_is_asked_once_and_folders_are_locked_anyway(monkeypatch, tmp_path, listens):
    monkeypatch.setattr(hub_client, "TIMEOUT", 0.2)
    folder = shapes.model_folder(tmp_path / "model", shapes.LLAMA_8B)
    locked = inventory(tmp_path, {"a": {"model": "acme/a"}, "b": {"model": "acme/b"}, "c": {"model": folder}})
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        point_at(monkeypatch, f"http://127.0.0.1:{silent.getsockname()[1]}")
        [failure] = lock_models(locked, asked=False).failures
    assert "cannot be reached" in str(failure) and list(locked.registry.facts) == [folder]


def test_a_proxy_that_the_client_cannot_use_is_a_hub_out_of_reach(hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("all_proxy", hub.url.replace("http", "socks5"))
    close_session()  # it reads the proxy when it is made
    try:
        with pytest.raises(Failure, match="cannot be reached for acme/a: Using SOCKS proxy"):
            inspect("acme/a")
    finally:
        close_session()


def test_a_model_may_be_typed_as_its_address_or_as_a_relative_path():
    pasted = ("acme/a", "hf.co/acme/a", "https://huggingface.co/acme/a/", "https://huggingface.co/acme/a/tree/main")
    assert set(map(as_model, pasted)) == {"acme/a"}
    assert (as_model("./a"), as_model("~/a")) == (str(Path.cwd() / "a"), str(Path.home() / "a"))


def test_a_deploy_leaves_a_role_of_the_first_edition_unlocked_since_it_would_restart(hub, tmp_path):
    hub.publish("acme/a", MODEL)
    lanes = {"cortex": {"model": "acme/a"}, "embedder": {"model": "sentence-transformers/all-MiniLM-L6-v2"}}
    lock_models(inventory(tmp_path, lanes), asked=False)
    assert not hub.seen and not (tmp_path / "lobes.lock").exists()
    assert list(lock_models(inventory(tmp_path, lanes, edition=2), asked=False).changed) == ["acme/a"]


def test_a_folder_is_read_again_where_it_is_and_kept_where_it_is_not(tmp_path):
    folder = shapes.model_folder(tmp_path / "model", shapes.LLAMA_8B, gib=1)
    locked = inventory(tmp_path, {"a": {"model": folder}})
    lock_models(locked, asked=True)
    shapes.model_folder(tmp_path / "model", shapes.LLAMA_8B, gib=2)
    lock_models(locked, asked=False)
    Path(folder).rename(tmp_path / "elsewhere")
    assert not lock_models(locked, asked=True).failures
    assert locked.registry.facts[folder].weights_bytes == 2 << 30


def test_the_sample_opens_whole_and_is_what_is_written_today(tmp_path):
    lockfile.update(tmp_path / "lobes.lock", lockfile.read(SAMPLE))
    assert json.loads((tmp_path / "lobes.lock").read_text()) == json.loads(SAMPLE.read_text())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"version": 2, "models": []}', "has version 2"),
        ('{"version": 1, "models": {\n<<<<<<< HEAD', "unreadable"),
        ('{"version": 1, "models": {"a": {"revision": "--x"}}}', "unreadable"),
        ("", "unreadable"),
    ],
)
def test_a_lock_that_is_newer_or_damaged_is_refused(tmp_path, text, said):
    (tmp_path / "lobes.lock").write_text(text)
    with pytest.raises(Failure, match=said):
        lockfile.read(tmp_path / "lobes.lock")


def test_an_inventory_that_is_a_folder_still_opens_once_it_is_locked(hub, tmp_path):
    hub.publish("acme/a", MODEL)
    unreadable = {"b": {"model": "acme/lama"}, "c": {"model": "/srv/no-model", "gpu_memory_utilization": 0.1}}
    inventory(tmp_path, {"cortex": {"model": "acme/a"}} | unreadable)
    said = lobesctl("lock", "-i", tmp_path, HF_ENDPOINT=hub.url, status=1).stderr
    assert (
        "Locked acme/a at" in said and "warning: /srv/no-model is not on" in said and "has no model acme/lama" in said
    )
    hub.seen.clear()
    cortex = lobesctl("plan", "-i", tmp_path, "--json", HF_ENDPOINT=hub.url).json["hosts"]["box"]["lanes"]["cortex"]
    assert "gpu_memory_utilization" in cortex["derived"] and not hub.seen


def test_fit_says_what_a_model_needs_and_where_it_fits(tmp_path):
    shapes.model_folder(tmp_path / "coder", shapes.CODER_30B, gib=57)
    found = lobesctl("fit", "coder", "--json", "--context", 131072, cwd=tmp_path).json
    assert (found["weights_gib"], found["kv_bytes"], found["tool_parser"]) == (57, 12 << 30, "hermes")
    cards = {name: (card["fits"], card["max_context"]) for name, card in found["cards"].items()}
    assert cards == {"spark": (True, 262144), "thor": (True, 262144), "orin": (False, 0), "blackwell": (True, 262144)}
    assert ["generic", "yes", "152576"] in [row[:3] for row in lobesctl("fit", tmp_path / "coder", "--memory", 80).rows]


def test_fit_takes_any_context_and_only_a_number_as_memory(tmp_path):
    folder = shapes.model_folder(tmp_path / "endless", shapes.CODER_30B | {"max_position_embeddings": 10**14}, gib=57)
    assert lobesctl("fit", folder, "--memory", 80, "--json").json["cards"]["generic"]["max_context"] == 152576
    assert "--memory nan is no number" in lobesctl("fit", folder, "--memory", "nan", status=1).stderr
