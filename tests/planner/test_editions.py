"""What `lobes_edition: 2` changes. tests/rendering/test_upgrade.py holds the first edition to the first release."""

import pytest

from lobesctl.playbook_inputs import _describe
from tests.support.planning import arguments, host, plan, planned, released

RELEASE = "vllm/vllm-openai:v0.31.0-ubuntu2404"
NVIDIAS = "nvcr.io/nvidia/vllm:26.04-py3"


def test_a_new_host_gets_a_release_of_vllm_and_an_old_one_keeps_its_image():
    assert released(edition=2).manifest.lanes["cortex"].runs_in == RELEASE
    assert released().manifest.lanes["cortex"].runs_in.startswith("vllm/vllm-openai@sha256:7c5a10e9")


def test_thor_gets_the_nvidia_runtime():
    assert {service.gpu for service in planned("thor", edition=2).services[1:]} == {"runtime"}


def test_whatever_runs_on_nvidias_image_runs_its_set_up_first():
    services = planned(edition=2, audio=True, vllm_image=NVIDIAS).services
    programs = {service.lane: service.program[:2] for service in services}
    assert programs["cortex"] == ("/opt/nvidia/nvidia_entrypoint.sh", "vllm")
    assert programs["stt"] == ("/opt/nvidia/nvidia_entrypoint.sh", "python3")
    assert programs["gateway"] == ("python3", "-m")
    assert planned(edition=2, runtime="native", vllm_image=NVIDIAS).services[1].program == ("vllm", "serve")


def test_generic_gets_the_flags_that_start_under_24_gb():
    wanted = {"--max-num-seqs=16", "--gpu-memory-utilization=0.85", "--reasoning-parser=qwen3"}
    assert wanted <= set(arguments(planned("generic", edition=2), "cortex"))


@pytest.mark.parametrize(
    ("variables", "says"),
    [
        ({}, "moves to a release of vLLM"),
        ({"card": "thor", "vllm_image": RELEASE}, "the NVIDIA runtime"),
        ({"vllm_image": NVIDIAS}, "the set-up that nvcr.io"),
        ({"card": "generic", "runtime": "native"}, "a reasoning parser for Qwen/Qwen3.5-4B"),
    ],
)
def test_a_host_of_the_first_edition_is_told_what_it_goes_without(variables, says):
    def told(**edition):
        return [line for line in plan({"a": host(**variables, **edition)}).warnings if "lobes_edition: 2" in line]

    [line] = told()
    assert says in line
    assert told(edition=2) == []


@pytest.mark.parametrize("edition", [1, 2])
def test_preflight_is_told_which_lanes_need_cuda_13(edition):
    lanes = {"tiny": {"model": "/srv/tiny.gguf", "gpu_memory_utilization": 0.02}, "reranker": {"image": "acme/own"}}
    described = _describe(planned("orin", "orin-lobe", edition=edition, lanes=lanes))
    assert described["drivers"] == {"senses": 580, "embedder": 580}
