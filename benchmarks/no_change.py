"""How long a deploy that has nothing to change takes, as a ratio to `ansible -m ping` on the same hosts.

    python benchmarks/no_change.py INVENTORY

The inventory must be deployed already. molecule/README.md shows how to run this on the three test hosts.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
LIMIT = 3


def timed(*argv: str) -> float:
    start = time.perf_counter()
    # From the project's folder both commands read its ansible.cfg, so they connect in the same way.
    done = subprocess.run(argv, cwd=PROJECT, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode or re.search(r"changed=[1-9]", done.stdout):
        sys.exit(f"{argv[0]} failed or changed something. Deploy this inventory first.\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inventory", type=os.path.abspath)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    ping = ("ansible", "-i", options.inventory, "lobes", "-m", "ping")
    site = ("ansible-playbook", "-i", options.inventory, "site.yml")

    timed(*ping)  # opens the SSH connections that both then share
    rounds = [(timed(*ping), timed(*site)) for _ in range(options.rounds)]
    ping_seconds, site_seconds = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"ansible -m ping   {ping_seconds:5.2f} s")
    print(f"no-change deploy  {site_seconds:5.2f} s")
    print(f"ratio             {site_seconds / ping_seconds:5.2f}   (medians of {options.rounds} alternating rounds)")
    if site_seconds > LIMIT * ping_seconds:
        sys.exit(f"That is over the limit of {LIMIT}.")


if __name__ == "__main__":
    main()
