"""Changes that do interrupt a host."""

from tests.support.load import ask, wait_until_whole
from tests.support.testbed import eventually


def test_a_host_moves_to_the_next_port_though_its_lanes_then_overlap(mesh, key):
    orin = mesh["orin"]
    mesh.edit("orin", lobes_port=8001, lobes_origin=f"http://{orin.address}:8001")
    mesh.deploy()

    assert orin.get("/health")[0] is None
    for role in ("stt", "tts"):
        headers, _ = ask(mesh["spark"].client(key), role)
        assert headers["X-Lobes-Proxied-By"] == f"http://{orin.address}:8001"


def test_down_stops_everything_and_a_deploy_brings_it_back(mesh):
    mesh.lobesctl("down", "--apply", "-l", "orin")
    eventually(lambda: "tts" not in mesh["spark"].ready_roles())
    assert not mesh["orin"].shell("docker ps --quiet")

    mesh.edit("orin", lobes_port=8000, lobes_origin=mesh["orin"].origin)
    mesh.deploy()
    wait_until_whole(mesh)
