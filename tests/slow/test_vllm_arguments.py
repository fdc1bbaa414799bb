"""vLLM's own argument parser, which runs without a GPU, judges every command line that lobes renders."""

import json
import os
import subprocess
import sys
from importlib.metadata import distributions
from itertools import takewhile
from pathlib import Path

import pytest
from uv import find_uv_bin

from lobesctl.planner.registry import shipped
from tests.support.planning import planned, runnable
from tests.support.recipes import RECIPES, planned_recipe

pytestmark = pytest.mark.slow

# The last release before the first edition's nightly build, and the second edition's.
VERSIONS = ("0.23.0", "0.31.0")
DROPPED_SINCE = ("diskcache", "gguf", "openai-harmony")  # requirements of only the older one
CACHE = Path.home() / ".cache/lobes-test" / f"vllm-{'-'.join(VERSIONS)}"
PARSER = Path(__file__).parents[1] / "support/vllm_parser.py"


@pytest.fixture(scope="module")
def python():
    """One environment has each vLLM in a folder of its own, and all their requirements that need no GPU."""
    install = [find_uv_bin(), "pip", "install", "--quiet", f"--python={CACHE}"]
    if not (CACHE / "complete").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", CACHE], check=True)
        for version in VERSIONS:
            subprocess.run([*install, "--no-deps", f"--target={CACHE / version}", f"vllm=={version}"], check=True)
        requires = next(iter(distributions(path=[str(CACHE / VERSIONS[-1])]))).requires
        common = takewhile(lambda requirement: not requirement.startswith("numba"), requires)  # CUDA's follow
        # pip installs torch, so that its settings can choose a build without CUDA.
        subprocess.run([CACHE / "bin/pip", "install", "--quiet", "--no-compile", "torch==2.13.0"], check=True)
        subprocess.run([*install, *common, "uvloop", *DROPPED_SINCE], check=True)
        (CACHE / "complete").touch()
    return CACHE / "bin/python"


def command_lines():
    hosts = [planned(card, shape) for card, shape, _ in runnable()]
    lane_for = {"generate": "fallback", "embed": "embedder", "rerank": "reranker"}
    for model, entry in shipped().models.items():
        if lane := lane_for.get(entry.task):
            lanes = {lane: {"model": model, "gpu_memory_utilization": 0.3}}
            hosts.append(planned("thor", "gateway-only", edition=2, lanes=lanes))
    own = {
        "mine": {"model": "/srv/mine", "adapters": {"legal": "/srv/a,b", "poet": "acme/poet"}},
        "bge": {"model": "acme/bge", "task": "embed"},
        "judge": {"model": "acme/judge", "task": "rerank"},
    }
    hosts.append(planned("spark", "gateway-only", lanes=own))
    hosts += [planned(card, shape, edition=2) for card, shape, _ in runnable()]
    hosts += [host for title in RECIPES for host in planned_recipe(title).hosts.values()]
    # An image's set-up or a tether may stand before the program.
    commands = ((*service.program, *service.arguments) for host in hosts for service in host.services)
    return sorted({words[words.index("vllm") + 1 :] for words in commands if "vllm" in words})


@pytest.mark.parametrize("version", VERSIONS)
def test_vllm_accepts_every_rendered_command_line(python, version):
    wrong = {
        ("serve", "m", "--max-model-le=8"): ["unknown flag --max-model-le"],
        ("serve", "m", "--tool-call-parser=qwen9"): ["unknown tool parser qwen9"],
        ("serve", "m", "--kv-cache-dtype=fp3"): ["refused"],
    }
    lines = [*command_lines(), *wrong]
    environment = os.environ | {"VLLM_TARGET_DEVICE": "cpu", "PYTHONPATH": str(CACHE / version), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [python, "-P", PARSER], input=json.dumps(lines), env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = dict(zip(lines, json.loads(done.stdout.splitlines()[-1]), strict=True))
    assert len(found) > 30
    assert {line: faults for line, faults in found.items() if faults} == wrong
