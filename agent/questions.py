"""What `lobesctl status`, `logs`, `doctor` and `init` ask of a host. No question changes anything."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

from agent import facts, hardware, logs
from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.keeper import guard
from contract.state import Trouble
from contract.stored import Json


def answer(question: str, arguments: str) -> None:
    """Prints the answer as one line of JSON, except for a log."""
    try:
        if (found := QUESTIONS[question](**json.loads(arguments))) is not None:
            print(json.dumps(found))
    except (StepFailed, OSError) as failure:
        raise SystemExit(" ".join(str(failure).split())) from None


def services(folder: str) -> list[Json]:
    """Of each lane's processes, the one that takes its requests comes last."""
    deployment = Deployment(folder)
    if (live := deployment.live()) is None:
        return []
    state, found = deployment.state(), []
    for process in deployment.runtime(live).processes():
        instance = state.instances.get(process.lane)
        serves = instance is not None and instance.name == process.name
        described = asdict(process) | {"restarts": state.troubles.get(process.lane, Trouble()).restarts}
        if instance and serves and deployment.is_current(process.lane, instance, live):
            described["digest"] = live.lanes[process.lane].digest
        found.append(((process.running, serves), described))
    return [described for _, described in sorted(found, key=lambda each: each[0])]


QUESTIONS: dict[str, Any] = {
    "hardware": lambda: asdict(hardware.probe()),
    "facts": lambda needs: asdict(facts.gather(facts.needs_of(needs))),
    "services": services,
    "keeper": lambda folder: guard.is_running(str(Deployment(folder).root)),
    "log": lambda folder, lane, lines, follow: logs.show(Deployment(folder), lane, lines, follow),
}
