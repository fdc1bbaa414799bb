"""`lobesctl launch`. The real agents are run in tests/engines/real_clients.py."""

import json
import os
import subprocess
import sys
import tomllib

import pytest
from click.testing import CliRunner

from lobesctl.asking import Audience
from lobesctl.commands.launch import launch
from lobesctl.errors import Failure
from lobesctl.gateways import GatewayClient
from lobesctl.launching import process
from lobesctl.launching.agents import AGENTS, Setup
from lobesctl.launching.models import Model, Offer, find
from tests.support.commands import lobesctl
from tests.support.mesh import eventually, free_port

GATEWAY = GatewayClient("http://127.0.0.1:8000", "sesame")
CORTEX = Model("cortex", max_model_len=131072)


def everyone(mesh):
    return Audience({host.name: GatewayClient(host.origin, host.key, host.name) for host in mesh}, None)


def invoke(host, *words, **variables):
    variables = {"LOBES_API_KEY": host.key} | variables
    return CliRunner().invoke(launch, ["--url", host.origin, *words], env=variables, catch_exceptions=False)


def claude(model, small=None):
    return json.loads(AGENTS["claude"].setup(Offer(GATEWAY, model, small)).arguments[1])["env"]


def test_it_prints_the_settings_for_a_host_of_the_inventory(mesh):
    done = lobesctl("launch", "codex", "--print", "--json", "-i", mesh.inventory, "-l", "thor")
    settings = tomllib.loads("\n".join(each.removeprefix("--config=") for each in done.json["arguments"]))
    assert (settings["model"], settings["model_context_window"]) == ("cortex", mesh["spark"].role("cortex")["context"])
    assert settings["model_providers"]["lobes"]["base_url"] == f"{mesh['thor'].origin}/v1"


def test_the_model_is_found_by_any_name_at_the_first_gateway_that_has_it(mesh):
    senses = mesh["orin"].role("senses")["model"]
    dead = {"off": GatewayClient(f"http://127.0.0.1:{free_port()}", None, "off")}
    audience = Audience(dead | everyone(mesh).gateways, None)
    found = [find(audience, typed) for typed in (None, "MAIN", "Worker", senses)]
    expected = [("spark", "cortex"), ("spark", "cortex"), ("spark", "worker"), ("thor", "senses")]
    assert [(offer.gateway.host, offer.model.id) for offer in found] == expected


def test_what_cannot_be_launched_is_refused_with_its_cause(mesh):
    spark = mesh["spark"]
    for words, cause in [
        (["--model", "cortx"], "Did you mean 'cortex'"),
        (["--model", "embedder"], "its task is embed"),
        (["--model", "senses"], f"Ask {mesh['orin'].origin}"),
    ]:
        with pytest.raises(Failure, match=cause):
            invoke(spark, "codex", "--print", *words)
    with pytest.raises(Failure, match="refuses the key"):
        invoke(spark, "codex", "--print", LOBES_API_KEY="wrong")
    with pytest.raises(Failure, match="npm install --global @openai/codex"):
        invoke(spark, "codex", PATH="")
    assert "A second --settings" in invoke(spark, "claude", "--print", "--", "--settings=mine.json").stderr
    spark["cortex"].engine.healthy = False
    eventually(lambda: not spark.role("cortex")["ready"])
    with pytest.raises(Failure, match="does not answer its probe"):
        invoke(spark, "codex", "--print")


def test_a_warning_goes_to_stderr_and_the_key_nowhere(mesh):
    orin = mesh["orin"]
    for name in AGENTS:
        done = invoke(orin, name, "--model", "senses", "--print")
        assert orin.origin in done.stdout and orin.key not in done.output and "warning" not in done.stdout
        assert ("senses has no tool parser" in done.stderr) == (name != "aider")


@pytest.mark.parametrize(
    ("name", "model", "doubts"),
    [
        ("claude", CORTEX, []),
        ("codex", Model("a", max_model_len=32768), []),
        ("codex", Model("a", max_model_len=32767), ["needs 32768"]),
        ("opencode", Model("a", tools=False), ["no tool parser", "is not known"]),
        ("aider", Model("a", max_model_len=8192, tools=False), []),
    ],
)
def test_a_lane_that_is_unfit_for_an_agent_is_doubted(name, model, doubts):
    assert all(part in doubt for part, doubt in zip(doubts, AGENTS[name].doubts(model), strict=True))


def test_the_limit_on_output_leaves_room_for_the_prompt():
    limits = [claude(Model("a", max_model_len=context)) for context in (262144, 32768, None)]
    told = [(each["CLAUDE_CODE_MAX_CONTEXT_TOKENS"], each["CLAUDE_CODE_MAX_OUTPUT_TOKENS"]) for each in limits]
    assert told == [("262144", "16384"), ("32768", "8192"), ("32768", "8192")]


@pytest.mark.parametrize(
    ("small", "chosen"),
    [
        (Model("minor", max_model_len=32768), "minor"),
        (Model("minor", max_model_len=16384), "cortex"),
        (Model("minor", max_model_len=32768, tools=False), "cortex"),
        (None, "cortex"),
    ],
)
def test_chores_go_to_minor_only_if_it_can_do_them(small, chosen):
    assert claude(CORTEX, small)["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == chosen


def test_the_printed_script_gives_a_program_the_same_text(tmp_path):
    odd = """a 'b' "c" $(d) `e` \\n ü"""
    setup = Setup(arguments=("-c",), variables={"VALUE": odd}, files={"FILE": odd}, key_variable="KEY")
    shows = 'printf "%s|" "$1" "$VALUE" "$(cat "$FILE")" "$KEY"'
    script = "\n".join(process.script("sh", setup, [shows, "sh", odd], GATEWAY))
    variables = {"PATH": os.environ["PATH"], "TMPDIR": str(tmp_path), "LOBES_API_KEY": "mine"}
    assert subprocess.check_output(["sh", "-c", script], env=variables, text=True) == f"{odd}|{odd}|{odd}|mine|"


def test_the_printed_script_keeps_the_key_from_a_web_proxy(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "nas")
    assert "export no_proxy=nas,127.0.0.1" in process.script("sh", Setup(), [], GATEWAY)


def test_a_program_gets_the_key_and_the_signals_and_leaves_no_file(tmp_path):
    shell = """
        trap 'exit 7' TERM
        echo "$KEY $(cat "$FILE") $no_proxy"
        kill -INT $PPID; kill -TERM $PPID
        while kill -0 $PPID; do sleep 0.05; done
    """
    code = f"""
from lobesctl.launching.process import *
setup = Setup(arguments=("-c",), files={{"FILE": "text"}}, key_variable="KEY")
print(run("sh", setup, [{shell!r}], GatewayClient("http://127.0.0.1:8000", "sesame")))
print(run("sh", setup, ["echo $KEY; kill -KILL $$"], GatewayClient("http://127.0.0.1:8000", None)))
"""
    variables = os.environ | {"TMPDIR": str(tmp_path), "http_proxy": "http://127.0.0.1:9", "no_proxy": "nas"}
    said = subprocess.check_output([sys.executable, "-uc", code], env=variables, text=True, timeout=300)
    assert said.splitlines() == ["sesame text nas,127.0.0.1", "7", "none", "137"]
    assert not list(tmp_path.iterdir())
