"""What an engine says that it took of memory, beside the planner's estimate."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator

from agent.runtimes.base import Runtime
from contract.release import Service

START_LINES = 5000  # more than an engine prints as it starts


def of_instance(runtime: Runtime, name: str, service: Service) -> str:
    command = runtime.log_command(name, START_LINES, follow=False) if service.figures else None
    if command is None:
        return ""
    log = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace").stdout
    return in_log(log, service)


def in_log(log: str, service: Service) -> str:
    """Empty if it says nothing: another build may use other words, and that is no fault of the lane."""
    found = "; ".join(_found(log, service))
    return f"{service.lane} took, by its engine's report: {found}." if found else ""


def _found(log: str, service: Service) -> Iterator[str]:
    for figure in service.figures:
        matches = [match for pattern in figure.patterns for match in re.finditer(pattern, log)]
        if matches:
            last = max(matches, key=re.Match.start)  # the log may hold earlier starts
            gib = float(last[1]) / (1024 if last[2] == "MiB" else 1)
            estimate = "" if figure.estimate_gib is None else f" (estimated {figure.estimate_gib:.2f})"
            yield f"{figure.name} {gib:.2f} GiB{estimate}"
