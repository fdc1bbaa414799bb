"""Measures the roles and lanes of one gateway, one at a time, so that no probe disturbs another."""

import statistics
import wave
from collections.abc import Callable
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from contract.catalog import Task
from lobesctl.errors import Failure
from lobesctl.gateways import GatewayClient
from lobesctl.measuring import probes
from lobesctl.measuring.probes import Figures, Subject
from lobesctl.offered import Offered

T = TypeVar("T")
Family = Literal["llm", "embed_rerank", "audio"]
Probe = Callable[[Subject], Figures]

METRICS: dict[Family, tuple[str, ...]] = {
    "llm": ("ttft_ms", "decode_tps", "prefill_tps", "context", "mem_usage_pct", "restart_count", "error_count"),
    "embed_rerank": ("reqs_per_sec", "docs_per_sec", "latency_ms", "batch_size", "loaded"),
    "audio": ("rtf", "latency_ms", "duration_ms", "failure_rate"),
}
# The family, the warm-up and the probe.
METHODS: dict[Task, tuple[Family, Probe, Probe]] = {
    "generate": ("llm", probes.wake, probes.generate),
    "embed": ("embed_rerank", probes.embed, probes.embed),
    "rerank": ("embed_rerank", probes.rerank, probes.rerank),
    "stt": ("audio", probes.transcribe, probes.transcribe),
    "tts": ("audio", probes.speak, probes.speak),
}


class Entry(Struct, frozen=True, kw_only=True):
    role: str
    family: Family
    model: str
    runtime: str
    endpoint: str
    loaded: bool
    ready: bool
    metrics: Figures


class Measurement(Struct, frozen=True):
    entry: Entry
    reason: str | None  # why it has no figures


class Meter:
    def __init__(self, gateway: GatewayClient, rounds: int, timeout: float, progress: Callable[[str], None]) -> None:
        self.gateway, self.rounds, self.timeout, self.progress = gateway, rounds, timeout, progress
        self._done: dict[str, Measurement] = {}

    def measure(self, role: Offered) -> Measurement:
        """Each is probed once, however many profiles show it."""
        if role.name not in self._done:
            self._done[role.name] = self._measure(role)
        return self._done[role.name]

    def _measure(self, role: Offered) -> Measurement:
        family, warm_up, probe = METHODS[role.task]
        figures: Figures = {}
        if (reason := not_served(role)) is None:
            try:
                figures = self._figures(role, family, warm_up, probe)
            except Failure as failure:
                reason = f"{role.name} could not be measured: {failure}"
        entry = Entry(
            role=role.name,
            family=family,
            model=role.model,
            runtime=role.runtime,
            endpoint=role.endpoint,
            loaded=role.loaded,
            ready=reason is None,
            metrics={name: figures.get(name) for name in METRICS[family]},
        )
        return Measurement(entry, reason)

    def _figures(self, role: Offered, family: Family, warm_up: Probe, probe: Probe) -> Figures:
        subject = Subject(self.gateway, role.name, role.context, self.timeout)
        self.progress(f"{role.name}: warming up")
        attempt(warm_up, subject)
        samples: list[Figures] = []
        failures: list[Failure] = []
        for number in range(1, self.rounds + 1):
            self.progress(f"{role.name}: round {number} of {self.rounds}")
            try:
                samples.append(attempt(probe, subject))
            except Failure as failure:
                if "failure_rate" not in METRICS[family]:
                    raise
                failures.append(failure)
        if not samples:
            raise failures[-1]
        figures: Figures = {name: _median([sample[name] for sample in samples]) for name in samples[0]}
        return figures | {
            "context": role.context,
            "mem_usage_pct": self._cache_use(role.name) if family == "llm" else None,
            "batch_size": probes.BATCH_SIZE,
            "loaded": role.loaded,
            "failure_rate": round(len(failures) / self.rounds, 3),
        }

    def _cache_use(self, name: str) -> float | None:
        backends = self.gateway.status().backends
        metrics = next((backend.metrics for backend in backends if name in (backend.lane, *backend.adapters)), None)
        return round(metrics.kv_cache_usage * 100, 1) if metrics and metrics.kv_cache_usage is not None else None


def attempt(probe: Callable[[Subject], T], subject: Subject) -> T:
    try:
        return probe(subject)
    except (msgspec.DecodeError, UnicodeError, wave.Error, EOFError) as error:
        raise Failure(f"its reply is not in the API's format ({error}). Is its server OpenAI-compatible?") from None


def _median(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(f"{statistics.median(known):.4g}") if known else None


def not_served(role: Offered) -> str | None:
    if role.ready:
        return None
    if role.loaded or role.proxied:
        return f"{role.name} is not ready. `lobesctl doctor` says why."
    if role.hosted_by:
        return f"{role.name} is served by {role.hosted_by}. Measure it there."
    return f"{role.name} is {'switched off' if role.feasible else 'not hosted'}."
