"""Every step that a playbook can ask of a host."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from inspect import signature

from agent import lease, lifecycle, preflight, prune, restart
from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.rollout import apply, compare, lanes, links, stage
from contract.lease import Holder
from contract.stored import Json, convert


@dataclass(frozen=True)
class Step:
    function: Callable[..., Json]
    reads_only: bool = False
    leased: bool = True  # only the run that holds the host's lock may take it
    alone: bool = True  # the keeper waits meanwhile


def _looks(function: Callable[..., Json]) -> Step:
    return Step(function, reads_only=True, leased=False, alone=False)


STEPS = {
    "locate": _looks(lifecycle.locate),
    "identify": _looks(lifecycle.identify),
    "recall": _looks(lifecycle.recall),
    "inspect": _looks(compare.inspect),
    "preflight": _looks(preflight.judge),
    "lock": Step(lease.lock, leased=False, alone=False),
    "unlock": Step(lease.unlock, leased=False, alone=False),
    "unpack": Step(stage.unpack),
    "fetch": Step(stage.fetch, alone=False),
    "open": Step(apply.open_release),
    "gateway": Step(apply.run_gateway),
    "make_room": Step(lanes.make_room),
    "start": Step(lanes.start),
    "verify": Step(lanes.verify),
    "admit": Step(lanes.admit),
    "abandon": Step(apply.abandon),
    "links": Step(links.check_links, alone=False),
    "route": Step(apply.route),
    "retire": Step(apply.retire),
    "switch": Step(lifecycle.switch),
    "switch_back": Step(lifecycle.switch_back),
    "foresee_restart": _looks(restart.foresee),
    "give_up_restart": Step(restart.give_up),
    "prune": Step(prune.prune),
    "down": Step(lifecycle.down, leased=False, alone=False),
    "reset": Step(lifecycle.reset, leased=False, alone=False),
}


def run_step(given: Json) -> Json:
    """`given["check"]` marks a dry run, which skips the steps that cannot rehearse."""
    step, deployment = STEPS[given["step"]], Deployment(given["dir"])
    wanted = list(signature(step.function).parameters)[1:]
    if given["check"] and "check" not in wanted and not step.reads_only:
        return {"changed": False, "skipped": True}
    holder, dead = convert(Holder, given["holder"]), given.get("dead")
    arguments = given | {"holder": holder, "dead": dead and convert(Holder, dead)}
    leased = step.leased and not given["check"] and deployment.is_ours()
    try:
        with ExitStack() as locks:
            if leased:
                locks.enter_context(lease.held(deployment, holder))
            if step.alone and not given["check"]:
                locks.enter_context(deployment.locked())
            return step.function(deployment, **{name: arguments[name] for name in wanted})
    except lease.Locked as locked:
        return {"failed": True, "msg": str(locked), "held_by": asdict(locked.holder)}
    except (StepFailed, OSError) as failure:
        return {"failed": True, "msg": str(failure)}
