"""What the commands that only read ask of a host. No question changes anything."""

from __future__ import annotations

import json
from dataclasses import asdict, replace
from typing import Any

from agent import facts, hardware, logs
from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.files import MANIFEST
from agent.keeper import guard
from agent.rollout.apply import kept_releases
from agent.rollout.changes import client_prints, fingerprint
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


def releases(folder: str) -> list[Json]:
    """Those that are kept, the live one first. A stored manifest is written once, and the live one at each change."""
    deployment = Deployment(folder)
    live, verified, found = deployment.live(), deployment.record().verified, []
    for release in kept_releases(deployment):
        is_live, opened = live is not None and release.id == live.id, deployment.root / MANIFEST
        found.append(
            {
                "id": release.id,
                "staged_at": (deployment.stored(release.id) / MANIFEST).stat().st_mtime,
                "live_since": opened.stat().st_mtime if is_live and opened.exists() else None,
                "verified": release.id in verified,
                "digests": {service.lane: service.digest for service in release.services},
                "catalog": asdict(deployment.catalog(release.id)),
            }
        )
    return sorted(found, key=lambda each: (each["live_since"] is None, -each["staged_at"]))


def keys(folder: str) -> Json:
    """Without their secrets."""
    held = Deployment(folder).keys()
    limits = {name: asdict(replace(each, key="")) for name, each in held.limited.items()}
    return {"own": list(map(fingerprint, held.own)), "prints": client_prints(held), "limits": limits}


QUESTIONS: dict[str, Any] = {
    "hardware": lambda: asdict(hardware.probe()),
    "facts": lambda needs: asdict(facts.gather(facts.needs_of(needs))),
    "services": services,
    "releases": releases,
    "keys": keys,
    "keeper": lambda folder: guard.is_running(str(Deployment(folder).root)),
    "log": lambda folder, lane, lines, follow: logs.show(Deployment(folder), lane, lines, follow),
}
