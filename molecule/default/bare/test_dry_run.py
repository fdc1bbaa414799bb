from tests.support.testbed import changes

# Ansible makes a folder of its own even in a dry run.
STATE = "find /home /etc -name .ansible -prune -o -type f -ls -o -print; docker ps -aq; docker images -aq"


def test_a_dry_run_of_bare_hosts_shows_the_diff_and_changes_nothing(mesh):
    before = [host.shell(STATE) for host in mesh]

    output = mesh.playbook("--check", "--diff")

    assert all(changes(output)[host.name] for host in mesh)
    assert "+    image: lobes-test-engine" in output.replace('"', "")
    assert [host.shell(STATE) for host in mesh] == before
    assert [host.get("/health")[0] for host in mesh] == [None] * 3


def test_preflight_names_every_fault_of_a_host_at_once(mesh):
    wrong = '{"lobes_card": "spark", "lobes_port": 22, "lobes_hf_cache": "/usr/hf"}'

    output = mesh.playbook("--check", "--limit", "spark", "--extra-vars", wrong, fails=True)

    assert "nvidia-smi finds no GPU" in output
    assert "Port 22, for the gateway" in output
    assert "cannot write to /usr" in output


def test_a_missing_sudo_password_is_named_before_anything_is_fetched(mesh):
    spark = mesh["spark"]
    spark.shell("echo 'ops ALL=(ALL) ALL' > /etc/sudoers.d/ops_password")
    try:
        output = mesh.playbook("--limit", "spark", fails=True)
    finally:
        spark.shell("rm /etc/sudoers.d/ops_password")

    assert "Pass its password with -K" in output
    assert not spark.shell("find /home/ops -name release.json -o -name lease.json")
