"""`python3 -m agent boot|halt`, which the boot unit runs in lobes_dir."""

import sys
from pathlib import Path

from agent.deployment import Deployment
from agent.lifecycle import boot, halt


def main(verb: str) -> None:
    deployment = Deployment(str(Path.cwd()))
    if verb == "halt":
        halt(deployment)
        return
    with deployment.locked():
        boot(deployment)


if __name__ == "__main__":
    main(sys.argv[1])
