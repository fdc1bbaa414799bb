"""The end of a mesh's life."""

from tests.support.load import wait_until_whole

WEIGHTS = "find /home/ops/.cache/huggingface -name model.safetensors"
LEFT = (
    "docker ps -aq; docker volume ls -q; docker network ls -q --filter type=custom;"
    "docker images --format '{{.Repository}}' | grep -v ^lobes-test-;"
    "find /etc/systemd /home/ops -path /home/ops/.cache/huggingface -prune -o -iname '*lobes*' -print"
)


def test_down_stops_everything_and_a_deploy_brings_it_back(mesh):
    mesh.lobesctl("down", "--apply", "-l", "orin")
    assert mesh["orin"].get("/health")[0] is None
    assert not mesh["orin"].shell("docker ps --quiet")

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
