"""Every step that a playbook can ask of a host."""

from __future__ import annotations

from collections.abc import Callable
from inspect import signature

from agent import changes, lifecycle, links, preflight, rollout, stage, verify
from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.files import Json

STEPS: dict[str, Callable[..., Json]] = {
    "locate": lifecycle.locate,
    "recall": lifecycle.recall,
    "inspect": changes.inspect,
    "preflight": preflight.judge,
    "unpack": stage.unpack,
    "fetch": stage.fetch,
    "open": rollout.open_release,
    "vacate": rollout.vacate,
    "start": rollout.start,
    "verify": verify.verify,
    "abandon": rollout.abandon,
    "links": links.check_links,
    "route": rollout.route,
    "retire": rollout.retire,
    "switch": lifecycle.switch,
    "down": lifecycle.down,
    "reset": lifecycle.reset,
}
READ_ONLY = ("locate", "recall", "inspect")


def run_step(arguments: Json) -> Json:
    """`arguments["check"]` marks a dry run, which skips the steps that cannot rehearse."""
    step = arguments["step"]
    wanted = list(signature(STEPS[step]).parameters)[1:]
    if arguments["check"] and "check" not in wanted and step not in READ_ONLY:
        return {"changed": False, "skipped": True}
    deployment = Deployment(arguments["dir"])
    try:
        with deployment.locked():
            return STEPS[step](deployment, **{name: arguments[name] for name in wanted})
    except (StepFailed, OSError) as failure:
        return {"failed": True, "msg": str(failure)}
