"""What a key that floods at its limit costs another key.

    python -m benchmarks.flood

The flood comes from a process of its own, and ignores Retry-After. Quiet and flooded turns alternate.
"""

import argparse
import asyncio
import multiprocessing
import statistics
import tempfile
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path

import uvloop

from benchmarks import rig
from tests.support.mesh import CHAT

LIMIT, ENGINE_SECONDS, REQUESTS = 1.2, 0.02, 100
GUEST = {"key": "sk-guest", "concurrent": 4, "requests_per_minute": 100_000, "tokens_per_day": 10**9}
BODY = rig.history(1000, max_tokens=1)


async def _flood(url: str, connections: int, parent: Connection) -> None:
    statuses: Counter[int] = Counter()
    headers = {"Authorization": f"Bearer {GUEST['key']}"}

    async def caller() -> None:
        while True:
            async with client.post(url + CHAT, data=BODY, headers=headers) as reply:
                await reply.read()
            statuses[reply.status] += 1

    async with rig.session() as client:
        callers = [asyncio.create_task(caller()) for _ in range(connections)]
        await asyncio.sleep(2)  # until every connection is open
        parent.send("flooding")
        await asyncio.to_thread(parent.recv)
        for task in callers:
            if not task.cancel():
                task.result()
        parent.send(statuses)


def flood(url: str, connections: int, parent: Connection) -> None:
    uvloop.run(_flood(url, connections, parent))


def latency_ms(url: str) -> tuple[float, float]:
    cuts = statistics.quantiles(uvloop.run(rig.load(url, [BODY], REQUESTS, 1, b"finish_reason")), n=100)
    return cuts[49] * 1000, cuts[94] * 1000


def flooded_ms(url: str, connections: int, statuses: Counter[int]) -> tuple[float, float]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=flood, args=(url, connections, theirs), daemon=True)
    process.start()
    theirs.close()
    ours.recv()
    measured = latency_ms(url)
    ours.send("stop")
    statuses.update(ours.recv())
    process.join()
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--connections", type=int, default=200, help="of the flood")
    options = parser.parse_args()
    statuses: Counter[int] = Counter()
    with tempfile.TemporaryDirectory() as name, rig.engine(Path(name), "--ttft", ENGINE_SECONDS) as engine:
        host = rig.box(engine)
        host.vars["lobes_client_keys"] = {"guest": GUEST}
        with rig.gateway(Path(name), host) as gateway:
            url = gateway.url
            turns = [(latency_ms(url), flooded_ms(url, options.connections, statuses)) for _ in range(options.rounds)]

    print(f"The flood had {statuses[200]} requests answered and {statuses[429]} refused.")
    checks = {"The flood was at its limit, and met nothing else": set(statuses) == {200, 429}}
    for index, column in enumerate(("p50", "p95")):
        quiet, flooded = (statistics.median(turn[side][index] for turn in turns) for side in (0, 1))
        ratio = statistics.median(after[index] / before[index] for before, after in turns)
        claim = f"{column}: {quiet:.1f} ms alone, {flooded:.1f} ms in the flood, {ratio:.2f} times, limit {LIMIT}"
        checks[claim] = ratio <= LIMIT
    rig.judge(checks)


if __name__ == "__main__":
    main()
