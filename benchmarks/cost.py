"""What the gateway costs beside vllm-router, nginx and LiteLLM: CPU time, added latency and memory.

    make bench

The proxies take turns in each round, and every figure is a median of the turns.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import uvloop
from matplotlib.figure import Figure

from benchmarks import rig, rivals

BASELINE, MAX_RSS_MB, TOKENS = "vllm-router", 70, 50
P50, P99, RSS = "Added p50 (ms)", "Added p99 (ms)", "Peak RSS (MB)"
Figures = dict[str, dict[str, list[float]]]  # by proxy and column, one value a turn


@dataclass(frozen=True)
class Work:
    body: bytes
    count: int
    at_once: int
    limit: float  # of the ratio to the baseline
    units: int = 1
    expected: bytes = b"finish_reason"
    turns: int = 1  # a round. A shared machine changes speed within seconds, so short work needs many.


SMALL = Work(rig.history(1000, max_tokens=1), 1000, 32, 1.4, turns=8)
WORKS = {
    "1 KB request (µs)": SMALL,
    "500 KB history (µs)": Work(rig.history(500_000, max_tokens=1), 400, 8, 0.6, turns=8),
    "Streamed token (µs)": Work(rig.history(1000, stream=True), 400, 200, 1.1, TOKENS, b"[DONE]", turns=2),
}


def cpu_microseconds(proxy: rig.Server, work: Work, share: float) -> float:
    count, before = max(int(work.count * share), work.at_once), proxy.cpu()
    uvloop.run(rig.load(proxy.url, [work.body], count, work.at_once, work.expected))
    return (proxy.cpu() - before) / (count * work.units) * 1e6


def latency_ms(server: rig.Server) -> tuple[float, float]:
    cuts = statistics.quantiles(uvloop.run(rig.load(server.url, [SMALL.body], 500, 1, SMALL.expected)), n=100)
    return cuts[49] * 1000, cuts[98] * 1000


def measure(engine: rig.Server, proxies: dict[str, rig.Server], rounds: int) -> Figures:
    figures: Figures = {name: defaultdict(list) for name in proxies}
    for number in range(rounds + 1):
        print(f"Round {number} of {rounds}" if number else "Warming up", file=sys.stderr)
        for column, work in WORKS.items():
            for name, proxy in list(proxies.items()) * work.turns:
                # LiteLLM would take minutes a round at the full count.
                cost = cpu_microseconds(proxy, work, 0.1 if name == "litellm" or not number else 1)
                figures[name][column] += [cost] if number else []
        for name, proxy in proxies.items() if number else ():
            for column, through, direct in zip((P50, P99), latency_ms(proxy), latency_ms(engine), strict=True):
                figures[name][column].append(through - direct)
    for name, proxy in proxies.items():
        figures[name][RSS] = [proxy.peak_rss_mb()]
    return figures


def plot(figures: Figures, path: Path) -> None:
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    names, colours = list(figures), ["tab:blue" if name == "lobes" else "darkgray" for name in figures]
    for axes, column in zip(figure.subplots(2, 3, sharey=True).flat, figures["lobes"], strict=True):
        values = [statistics.median(figures[name][column]) for name in names]
        axes.bar_label(axes.barh(names, values, color=colours), [shown(value) for value in values], padding=3)
        axes.set(title=f"CPU: {column}" if column in WORKS else column, xticks=[], ylim=(len(names) - 0.5, -0.5))
        axes.margins(x=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=90)


def shown(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--plot", type=Path, default=Path(".cache/cost.png"))
    parser.add_argument("--python", default=sys.executable, help="runs the gateway, and has its requirements")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # Tokens are paced so that each crosses a proxy alone, as a real one does. A reply of one token is instant.
        engine = stack.enter_context(rig.engine(folder, "--tokens", TOKENS, "--tps", 25))
        proxies = {"lobes": stack.enter_context(rig.gateway(folder, rig.box(engine), python=options.python))}
        # The baseline comes next, so that the machine changes least between the two turns of a ratio.
        proxies |= {name: stack.enter_context(proxy) for name, proxy in rivals.installed(folder, engine)}
        proxies["lobes' server and client alone"] = stack.enter_context(rivals.bare(folder, engine, options.python))
        if BASELINE not in proxies:
            sys.exit(f"The limits are ratios to {BASELINE}. `make bench` installs it.")
        figures = measure(engine, proxies, options.rounds)

    print(f"| Proxy | {' | '.join(figures['lobes'])} |\n|---|{'--:|' * len(figures['lobes'])}")
    for name, columns in figures.items():
        print(f"| {name} | {' | '.join(shown(statistics.median(values)) for values in columns.values())} |")
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    plot(figures, options.plot)
    print(f"\nThe plot is {options.plot}.")
    [rss] = figures["lobes"][RSS]
    checks = {f"{RSS}: {rss:.1f}, limit {MAX_RSS_MB}": rss < MAX_RSS_MB}
    for column, work in WORKS.items():
        ratios = [
            ours / theirs for ours, theirs in zip(figures["lobes"][column], figures[BASELINE][column], strict=True)
        ]
        low, ratio, high = statistics.quantiles(ratios, method="inclusive") if len(ratios) > 1 else ratios * 3
        claim = f"{column}: {ratio:.2f} of {BASELINE} (quartiles {low:.2f} and {high:.2f}), limit {work.limit}"
        checks[claim] = ratio <= work.limit
    rig.judge(checks)


if __name__ == "__main__":
    main()
