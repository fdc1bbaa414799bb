"""Keeps a number of requests open to a lane, and sums up what they met."""

import itertools
import math
import threading
from collections.abc import Sequence
from functools import partial
from time import perf_counter

from msgspec import Struct

from lobesctl.asking import started
from lobesctl.errors import Failure
from lobesctl.measuring import probes
from lobesctl.measuring.meter import METHODS, attempt
from lobesctl.measuring.probes import Subject
from lobesctl.offered import Offered


class Timing(Struct, frozen=True):
    arrivals: list[float]  # seconds from the request to each piece of text, or to the whole of another reply
    tokens: int | None = None


class Spread(Struct, frozen=True):
    p50: float
    p95: float


class Level(Struct, frozen=True, kw_only=True):
    concurrency: int
    requests: int  # that were answered
    failed: int
    requests_per_second: float
    tokens_per_second: float | None
    first_token_ms: Spread | None
    between_tokens_ms: Spread | None
    reason: str | None  # of the first that failed


def once(lane: Offered, subject: Subject) -> Timing:
    if lane.task != "generate":
        return Timing([(attempt(METHODS[lane.task][2], subject)["latency_ms"] or 0) / 1000])
    arrivals, usage = attempt(partial(probes.stream, tokens=probes.DECODE_TOKENS), subject)
    return Timing(arrivals, usage.completion_tokens if usage else len(arrivals))


def level(subjects: Sequence[tuple[Offered, Subject]], concurrency: int, rounds: int) -> dict[str, Level]:
    """Each lane gets that many clients, and each client sends `rounds` requests.

    One that is done goes on until all are, or the slowest lane would have the end of its run to itself.
    """
    unfinished, lock = len(subjects), threading.Lock()
    owed = {lane.name: concurrency for lane, _ in subjects}

    def client(lane: Offered, subject: Subject) -> tuple[list[Timing | Failure], float]:
        nonlocal unfinished
        outcomes = [_outcome(lane, subject) for _ in range(rounds)]
        with lock:
            owed[lane.name] -= 1
            unfinished -= not owed[lane.name]
        while unfinished > bool(owed[lane.name]) and isinstance(outcomes[-1], Timing):
            outcomes.append(_outcome(lane, subject))
        return outcomes, perf_counter() - began

    began = perf_counter()
    clients = {each[0].name: [started(partial(client, *each)) for _ in range(concurrency)] for each in subjects}
    levels = {}
    for name, futures in clients.items():
        done = [result for future in futures if not isinstance(result := future.result(), Failure)]
        outcomes = [outcome for sent, _ in done for outcome in sent]
        levels[name] = _summary(concurrency, outcomes, max(seconds for _, seconds in done))
    return levels


def _outcome(lane: Offered, subject: Subject) -> Timing | Failure:
    try:
        return once(lane, subject)
    except Failure as failure:
        return failure


def _summary(concurrency: int, outcomes: list[Timing | Failure], seconds: float) -> Level:
    answered = [each for each in outcomes if isinstance(each, Timing)]
    tokens = sum(each.tokens or 0 for each in answered)
    return Level(
        concurrency=concurrency,
        requests=len(answered),
        failed=len(outcomes) - len(answered),
        requests_per_second=round(len(answered) / seconds, 3),
        tokens_per_second=round(tokens / seconds, 1) if tokens else None,
        first_token_ms=spread([each.arrivals[0] for each in answered]),
        between_tokens_ms=spread([b - a for each in answered for a, b in itertools.pairwise(each.arrivals)]),
        reason=next((str(each) for each in outcomes if isinstance(each, Failure)), None),
    )


def spread(seconds: list[float]) -> Spread | None:
    """By nearest rank, so each figure is one that a request met."""
    ordered = sorted(seconds)
    ranks = (math.ceil(share * len(ordered)) - 1 for share in (0.5, 0.95))
    return Spread(*(round(ordered[rank] * 1000, 1) for rank in ranks)) if ordered else None
