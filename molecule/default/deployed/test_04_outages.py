"""Hosts that are off, come back, or have lost a container or their Docker."""

import time

from tests.support.load import SLOW, ask, steady_load, wait_until_whole
from tests.support.testbed import LOBES_DIR, changes, eventually

LOADING = {"FAKE_LOAD_SECONDS": "3"}


def test_a_frozen_lane_loses_its_traffic_to_a_replica_and_is_restarted(mesh, key):
    spark = mesh["spark"]
    frozen = spark.containers()["cortex"]

    with steady_load(mesh, key, roles=["cortex"], may_lose=True) as lost:
        spark.shell(f"kill -STOP $(docker top {frozen['Id']} -o pid | tail -n +2)")
        eventually(lambda: spark.backends(key)["cortex"]["health"] not in ("ok", "suspect"))
        noticed = time.monotonic()
        assert ask(spark.client(key), "cortex")[0]["X-Lobes-Proxied-By"] == mesh["thor"].origin
        eventually(lambda: spark.backends(key)["cortex"]["restarts"] == 1)
        eventually(lambda: spark.backends(key)["cortex"]["health"] == "ok")

    assert [request for request in lost if request.sent > noticed] == []
    assert len(lost) <= len(mesh.hosts)  # each gateway's caller had one request open
    assert spark.containers()["cortex"]["State"]["StartedAt"] > frozen["State"]["StartedAt"]


def test_a_restart_of_docker_heals_with_no_deploy(mesh, key):
    thor = mesh["thor"]
    before = thor.start_times()

    with steady_load(mesh, key, roles=["embedder"], hosts=["spark", "orin"]):
        thor.shell("systemctl restart docker")
        eventually(lambda: {each["health"] for each in thor.backends(key).values()} == {"ok"})

    after = thor.start_times()
    assert all(after[lane] > before[lane] for lane in ("gateway", "cortex", "reranker"))
    wait_until_whole(mesh)
    ask(mesh["orin"].client(key), "reranker")


def test_one_host_deploys_with_the_others_switched_off_and_they_come_back(mesh, key):
    mesh.edit_lane("thor", "cortex", env=SLOW | LOADING)
    mesh.edit_lane("thor", "reranker", env=LOADING)
    before = mesh.container_ids()

    with mesh.switched_off("spark", "orin"):
        output = mesh.playbook("-l", "thor")
        assert changes(output).keys() == {"thor"}
        ask(mesh["thor"].client(key), "reranker")

    wait_until_whole(mesh)
    assert mesh.touched_since(before) == {("thor", "cortex"), ("thor", "reranker")}
    started = mesh["spark"].start_times()  # whose cortex was restarted not long ago
    assert sorted(started, key=started.get) == ["gateway", "cortex", "embedder"]


def test_an_unreachable_host_is_named_while_the_others_are_mended_and_it_boots_in_order(mesh, key):
    spark, thor = mesh["spark"], mesh["thor"]
    spark.shell(f"kill -KILL -$(cat {LOBES_DIR}/keeper.pid)")
    spark.shell(f"docker kill {spark.containers()['embedder']['Id']}")
    eventually(lambda: "embedder" not in spark.ready_roles())

    with mesh.switched_off("thor"):
        found = mesh.lobesctl("doctor", "--json", "-l", "spark", fails=True)
        assert '"code": "crashed"' in found
        assert '"code": "no_keeper"' in found
        assert "could not reach thor." in mesh.deploy(fails=True)
        ask(spark.client(key), "embedder")

    wait_until_whole(mesh)
    started = thor.start_times()
    assert sorted(started, key=started.get) == ["gateway", "cortex", "reranker"]
    assert (started["reranker"] - started["cortex"]).total_seconds() > int(LOADING["FAKE_LOAD_SECONDS"])


def test_a_stopped_role_stays_stopped_through_a_deploy_and_a_reboot(mesh, key):
    orin = mesh["orin"]
    before = mesh.container_ids()

    mesh.lobesctl("up", "stt", "--down", "--apply")
    assert not any(changes(mesh.playbook()).values())
    mesh.reboot("orin")
    eventually(lambda: "tts" in orin.ready_roles())
    assert not orin.capabilities()["stt"]["loaded"]
    assert mesh.touched_since(before) == {("orin", "stt")}

    mesh.lobesctl("up", "stt", "--apply")
    ask(orin.client(key), "stt")
    wait_until_whole(mesh)
