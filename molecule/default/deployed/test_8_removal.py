"""Changes that do interrupt a host, up to the end of the mesh's life."""

from tests.support.load import ask, wait_until_whole
from tests.support.testbed import eventually

WEIGHTS = "find /home/ops/.cache/huggingface -name '*.safetensors' -o -name '*.onnx'"
LEFT = (
    "docker ps -aq; docker volume ls -q; docker network ls -q --filter type=custom;"
    "docker images --format '{{.Repository}}' | grep -v ^lobes-test-;"
    "find /etc/systemd /home/ops -path /home/ops/.cache/huggingface -prune -o -iname '*lobes*' -print"
)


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


def test_reset_leaves_nothing_but_weights(mesh):
    mesh.lobesctl("tunnel", "--apply")
    weights = [host.shell(WEIGHTS) for host in mesh]
    assert all(weights)

    mesh.lobesctl("reset", "--apply")

    assert [host.get("/health")[0] for host in mesh] == [None] * 3
    assert [host.shell(LEFT) for host in mesh] == [""] * 3
    assert [host.shell(WEIGHTS) for host in mesh] == weights
