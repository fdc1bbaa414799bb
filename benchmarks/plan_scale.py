"""How `lobesctl plan` scales, beside `ansible-inventory --list` on the same file. Run it with .venv's Python."""

import resource
import subprocess
import sys
from contextlib import chdir
from itertools import cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import yaml

ROUNDS = 5
KINDS = [("spark", "machine-as-brain"), ("thor", "thor-worker"), ("orin", "orin-lobe")]
SCRIPTS = Path(sys.executable).parent


def inventory(folder: Path, size: int) -> Path:
    hosts = {
        f"box{n}": {"lobes_card": card, "lobes_shape": shape, "lobes_origin": f"http://box{n}.invalid:8000"}
        for n, (card, shape) in zip(range(size), cycle(KINDS))
    }
    path = folder / f"{size}.yml"
    path.write_text(yaml.safe_dump({"lobes": {"vars": {"lobes_proxy": True}, "hosts": hosts}}))
    return path


def cpu_seconds(script: str, *arguments: object) -> float:
    """Both commands use one core and wait for nothing, so this is their wall time on an idle machine."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([SCRIPTS / script, *map(str, arguments)], stdin=subprocess.DEVNULL, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> int:
    # Run from the checkout, ansible-inventory would load group_vars/ for every host, and look slow.
    with TemporaryDirectory() as folder, chdir(folder):
        hundred, thousand = inventory(Path(folder), 100), inventory(Path(folder), 1000)
        commands = {
            "ansible-inventory, 100 hosts": ("ansible-inventory", "--list", "-i", hundred),
            "plan, 100 hosts": ("lobesctl", "plan", "-i", hundred),
            "plan, 1,000 hosts": ("lobesctl", "plan", "-i", thousand),
        }
        rounds = [[cpu_seconds(*command) for command in commands.values()] for _ in range(ROUNDS)]
    baseline, small, large = medians = [median(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(commands, medians, strict=True):
        print(f"{name:30} {seconds:5.2f} s")
    print(f"100 hosts: {small / baseline:.1f} times ansible-inventory (at most 3)")
    print(f"1,000 hosts: {large / small:.1f} times 100 hosts (at most 12)")
    return int(small / baseline > 3 or large / small > 12)


if __name__ == "__main__":
    sys.exit(main())
