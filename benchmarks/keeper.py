"""What the keeper costs a host on which nothing is wrong: its memory, and its share of a core.

    python -m benchmarks.keeper [--minutes 11]

The default is long enough to include one of the keeper's routine rounds, which come every ten minutes.
"""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import rig
from benchmarks.hosts import Member
from tests.support.mesh import eventually

MAX_MB, MAX_SHARE = 25, 0.005
LANES = ("coder", "writer", "critic")
SETTLE_SECONDS = 10  # a deploy's last change makes the keeper look once more


def cpu_seconds(processes: list[psutil.Process]) -> float:
    """Theirs, and that of the rounds that they have run."""
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=11)
    seconds = parser.parse_args().minutes * 60
    with tempfile.TemporaryDirectory() as folder, Member(Path(folder), "box", "gateway-only") as host:
        for lane in LANES:
            host.lane(lane)
        host.deploy()
        time.sleep(SETTLE_SECONDS)
        eventually(lambda: not host.processes("-m agent mend"))
        keeper = host.keeper()
        before, began = cpu_seconds(keeper), time.monotonic()
        time.sleep(seconds)
        eventually(lambda: not host.processes("-m agent mend"))
        used, elapsed = cpu_seconds(keeper) - before, time.monotonic() - began
        memory = {process.cmdline()[-1]: process.memory_full_info() for process in keeper}
        undisturbed = host.keeper() == keeper and all(len(host.starts(lane)) == 1 for lane in LANES)

    for name, info in memory.items():
        print(f"{name}: RSS {info.rss / rig.MB:.1f} MB, PSS {info.pss / rig.MB:.1f} MB")
    rss, pss = (sum(getattr(info, kind) for info in memory.values()) / rig.MB for kind in ("rss", "pss"))
    share = used / elapsed
    rig.judge(
        {
            "The keeper and the lanes ran throughout": undisturbed and set(memory) == {"guard", "watch"},
            f"RSS is {rss:.1f} MB (PSS {pss:.1f} MB), limit {MAX_MB}": rss < MAX_MB,
            f"{used:.2f} s of CPU in {elapsed:.0f} s is {share:.2%} of a core, limit {MAX_SHARE:.1%}": share
            < MAX_SHARE,
        }
    )


if __name__ == "__main__":
    main()
