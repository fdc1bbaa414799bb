"""How close `lobesctl measure` comes to the known speed of a fake engine, through a real gateway.

    python -m benchmarks.measure_accuracy

Exits with 1 if a figure is more than 10% off.
"""

import sys
import tempfile
from pathlib import Path

from tests.support.commands import lobesctl
from tests.support.mesh import Host, Mesh

TOLERANCE = 0.10
SPEEDS = ((150, 100), (400, 30), (1500, 10))  # ms to the first token, and tokens a second after it


def main() -> None:
    box, worst = Host("box", "single-model", ["cortex"]), 0.0
    print(f"{'metric':10} {'set':>7} {'measured':>9} {'error':>7}")
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder), box):
        engine = box["cortex"].engine
        for ttft_ms, decode_tps in SPEEDS:
            engine.tokens, engine.ttft, engine.tps = 1000, ttft_ms / 1000, decode_tps
            figures = lobesctl("measure", "--url", box.origin, "--role", "cortex", "--json").json["cortex"]["metrics"]
            for metric, known in {"ttft_ms": ttft_ms, "decode_tps": decode_tps}.items():
                error = figures[metric] / known - 1
                worst = max(worst, abs(error))
                print(f"{metric:10} {known:7} {figures[metric]:9} {error:+7.1%}")
    if worst > TOLERANCE:
        sys.exit(f"A figure is {worst:.0%} off, and {TOLERANCE:.0%} is allowed.")


if __name__ == "__main__":
    main()
