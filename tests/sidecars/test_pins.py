"""Spark and Thor are arm64: every pin that a Dockerfile installs has to resolve there, with nothing to compile.

This asks the package index. It cannot see what else the vLLM image holds, nor whether a wheel runs on the card.
"""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from uv import find_uv_bin

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
FILES = [ROOT / "gateway/requirements.txt", *sorted(ROOT.glob("sidecars/requirements/*.txt"))]
# What vLLM 0.23, the default base of the GPU images, pins. Its image has Python 3.12 on Ubuntu 22.04.
VLLM_TORCH = "torch==2.11.0\ntorchaudio==2.11.0\ntorchvision==0.26.0\n"
TARGET = ["--python-version=3.12", "--python-platform=aarch64-manylinux_2_35"]
# NeMo needs a release of this that has no wheel. It is pure Python.
WHEELS = ["--only-binary=:all:", "--no-binary=antlr4-python3-runtime"]


def resolve(file):
    options = ["--no-deps"] if file.stem.endswith("no-deps") else []
    constraints = VLLM_TORCH if file.stem in ("parakeet", "chatterbox") else ""
    command = [find_uv_bin(), "pip", "compile", file, "--constraint=-", "--no-annotate", *TARGET, *WHEELS, *options]
    return subprocess.run(command, input=constraints, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def resolved():
    with ThreadPoolExecutor(len(FILES)) as pool:
        return dict(zip(FILES, pool.map(resolve, FILES), strict=True))


@pytest.mark.parametrize("file", FILES, ids=lambda file: str(file.relative_to(ROOT)))
def test_every_pin_resolves_for_arm64(resolved, file):
    assert resolved[file].returncode == 0, resolved[file].stderr
    pins = re.sub(r"[#;].*|\[\w+]", "", file.read_text()).split()
    assert pins and set(pins) <= set(resolved[file].stdout.split())
