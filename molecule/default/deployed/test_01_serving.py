"""The mesh as the first deploy left it, seen by clients and by the commands that read."""

import json
import signal
import subprocess

import pytest

from tests.support.load import ROLES, ask
from tests.support.testbed import HOSTS, eventually

LANES = {"spark": {"cortex", "embedder"}, "thor": {"cortex", "senses", "reranker"}, "orin": {"stt", "tts"}}


@pytest.mark.parametrize("name", HOSTS)
def test_every_host_answers_every_role_itself_or_through_a_peer(mesh, key, name):
    assert mesh[name].ready_roles() == ROLES
    for role in ROLES:
        headers, _ = ask(mesh[name].client(key), role)
        peers = [None] if role in LANES[name] else [host.origin for host in mesh if role in LANES[host.name]]
        assert headers.get("X-Lobes-Proxied-By") in peers


def test_a_caller_without_the_key_is_turned_away(mesh):
    assert [host.get("/v1/models")[0] for host in mesh] == [401] * 3


def test_no_lane_is_reachable_from_another_host(mesh):
    def reachable(caller, address, port):
        dial = f"import socket; s = socket.socket(); s.settimeout(3); print(s.connect_ex(({address!r}, {port})))"
        return caller.shell(f'python3 -c "{dial}"').strip() == "0"

    thor, spark = mesh["thor"], mesh["spark"]
    ports = [instance["port"] for instance in thor.state()["instances"].values()]
    assert len(ports) == 3
    assert reachable(spark, thor.address, 8000)
    for port in ports:
        assert reachable(thor, "127.0.0.1", port)
        assert not reachable(spark, thor.address, port)


def test_the_gateway_runs_as_the_ssh_user(mesh):
    spark = mesh["spark"]
    pid = spark.containers()["gateway"]["State"]["Pid"]
    assert spark.shell(f"ps -o user= {pid}").strip() == "ops"


def test_status_shows_each_container(mesh):
    shown = json.loads(mesh.lobesctl("status", "--json"))
    assert {name: set(rows) - {"gateway"} for name, rows in shown.items()} == LANES
    assert {(row["service"], row["health"]) for rows in shown.values() for row in rows.values()} == {("running", "ok")}


def test_logs_shows_what_a_lane_printed(mesh):
    assert "SmolVLM" in mesh.lobesctl("logs", "senses", "-l", "thor", "-n", "5")


def test_logs_follows_a_gateway_until_it_is_interrupted(mesh, key, tmp_path):
    command, shown = ["lobesctl", "logs", "gateway", "-f", "-l", "orin", "-i", mesh.inventory], tmp_path / "shown"

    def shows(request):
        ask(mesh["orin"].client(key).with_options(default_headers={"X-Request-Id": request}), "tts")
        return request in shown.read_text()

    with shown.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as logs:
        try:
            eventually(lambda: shows("an-early-request"))
            eventually(lambda: shows("a-later-request"))
        finally:
            logs.send_signal(signal.SIGINT)
    assert "Traceback" not in shown.read_text()


def test_doctor_finds_nothing_wrong(mesh):
    assert mesh.lobesctl("doctor").count("SSH, Docker") == 3
