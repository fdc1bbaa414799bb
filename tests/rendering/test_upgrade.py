"""An upgrade restarts no lane: each keeps the recipe that the first release gave it."""

import json
import os
import subprocess
import sys

from contract.release import SERVICE_FILES, Manifest, recipe
from contract.stored import convert
from lobesctl.planner.registry import shipped
from tests.support import first_release
from tests.support.planning import host, released

RENDER = """
import json, sys
from pathlib import Path
from lobesctl.errors import Refusal
from lobesctl.planner import plan
from lobesctl.rendering.release import render_release

def rendered(variables):
    try:
        files = render_release(plan({"box": variables}).hosts["box"], Path("/nonexistent")).files
    except Refusal:
        return None
    wanted = ("release.json", "docker-compose.yml", "supervisord.conf", "Dockerfile")
    return {name: content.decode() for name, content in files.items() if name.endswith(wanted)}

print(json.dumps([rendered(variables) for variables in json.load(sys.stdin)]))
"""
OWN = {"model": "acme/own", "args": ["--max-num-seqs", 4, "--x=$a #b"], "env": {"HF_HOME": "/x", "A": "%"}}
CHANGES = [
    {"card": "spark", "lanes": {"cortex": OWN, "minor": {}}, "vllm_image": "acme/vllm", "dir": "/srv/lobes"},
    {"card": "thor", "shape": "gateway-only", "lanes": {"fallback": {"tool_parser": "none", "served_name": "x"}}},
    {"card": "thor", "lanes": {"cortex": {"model": "/huggingface/mine", "image": "acme/vllm"}}, "lane_port": 9000},
    {
        "card": "spark",
        "audio": True,
        "lanes": {"tts": {"model": "rhasspy/piper-voices"}, "stt": {"model": "openai/whisper-tiny"}},
    },
    {"card": "cpu", "audio": True, "lanes": {"cortex": OWN}, "wheelhouse": "/wheels", "pip_args": "--pre"},
]
SHIPPED = [
    {"card": card, "shape": shape, "audio": audio}
    for card in shipped().cards
    for shape in shipped().shapes
    for audio in (False, True)
]
HOSTS = [variables | {"runtime": runtime} for variables in (*CHANGES, *SHIPPED) for runtime in SERVICE_FILES]


def recipes(files):
    manifest = convert(Manifest, json.loads(files["release.json"]))
    printed = files[SERVICE_FILES[manifest.runtime]]
    return {
        lane: (recipe(service, printed, files.get(f"{service.source}/Dockerfile", "")), service.name, service.port)
        for lane, service in manifest.lanes.items()
    }


def never_started(card, shape=None, **_):
    """The lanes whose budget was too small for their model, so that no host runs them."""
    lanes = {("orin", "orin-small"): "minor", ("blackwell", "orin-small"): "minor"}
    lanes["blackwell", "machine-as-brain"] = "senses"
    return [lanes[card, shape]] if (card, shape) in lanes else []


def test_every_lane_of_the_first_release_keeps_its_recipe(tmp_path):
    first_release.unpack(tmp_path)
    done = subprocess.run(
        [sys.executable, "-c", RENDER],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        input=json.dumps([host(**variables) for variables in HOSTS]).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    deployable = [(variables, files) for variables, files in zip(HOSTS, json.loads(done.stdout), strict=True) if files]
    assert [variables for variables, _ in deployable[: 2 * len(CHANGES)]] == HOSTS[: 2 * len(CHANGES)]
    assert len(deployable) > 100
    for variables, files in deployable:
        assert json.loads(files["release.json"])["version"] == 1
        lanes = released(**variables).manifest.lanes
        today = {lane: (service.recipe, service.name, service.port) for lane, service in lanes.items()}
        before = recipes(files)
        for lane in never_started(**variables):
            assert today.pop(lane) != before.pop(lane)
        assert today == before, variables
