"""The end of the mesh's life."""

WEIGHTS = "find /home/ops/.cache/huggingface -name '*.safetensors' -o -name '*.onnx'"
LEFT = (
    "docker ps -aq; docker volume ls -q; docker network ls -q --filter type=custom;"
    "docker images --format '{{.Repository}}' | grep -v ^lobes-test-;"
    "find /etc/systemd /home/ops -path /home/ops/.cache/huggingface -prune -o -iname '*lobes*' -print"
)


def test_reset_leaves_nothing_but_weights(mesh):
    mesh.lobesctl("tunnel", "--apply")
    weights = [host.shell(WEIGHTS) for host in mesh]
    assert all(weights)

    mesh.lobesctl("reset", "--apply")

    assert [host.get("/health")[0] for host in mesh] == [None] * 3
    assert [host.shell(LEFT) for host in mesh] == [""] * 3
    assert [host.shell(WEIGHTS) for host in mesh] == weights
