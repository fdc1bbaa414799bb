"""Brings `lobes.lock` up to the models that an inventory names."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

from lobesctl.errors import Failure, nearest
from lobesctl.locking import inspect, lockfile
from lobesctl.locking.files import NotHere, Unreachable
from lobesctl.output import notice
from lobesctl.planner.engines.plain import is_local
from lobesctl.planner.host import plan_host
from lobesctl.planner.objections import WEIGHTS
from lobesctl.planner.registry import Registry
from lobesctl.planner.sizing.facts import GIB, Facts

if TYPE_CHECKING:
    from lobesctl.inventory import Inventory


class Outcome(Struct, kw_only=True):
    changed: dict[str, Facts] = {}
    failures: list[Failure] = []


def lock_models(inventory: "Inventory", asked: bool, upgrade: Collection[str] | None = None) -> Outcome:
    """`upgrade` names the models that move to their newest revision, or is empty for all.

    A folder has no revision to stay at, so it is read again whenever it is on this machine.
    """
    registry, outcome = inventory.registry, Outcome()
    tokens: dict[str, str | None] = {}
    for model, token in _wanted(inventory, registry, asked):
        tokens[model] = tokens.get(model) or token
    for model in upgrade or ():
        if model not in tokens:
            raise Failure(f"no lane has the model '{model}' to lock. {nearest(model, tokens)}")
    moving = set() if upgrade is None else set(map(_repo, upgrade or tokens))
    # A host's cache offers an engine one revision of a repository, whatever the quantization.
    revisions = {_repo(model): facts.revision for model, facts in registry.facts.items() if _repo(model) not in moving}
    hub_answers = True
    for model, token in tokens.items():
        held = registry.facts.get(model)
        if not is_local(model) and (not hub_answers or (held and _repo(model) not in moving)):
            continue
        try:
            facts = inspect(model, token, revisions.get(_repo(model)))
        except Failure as failure:
            hub_answers &= not isinstance(failure, Unreachable)
            outcome.failures += [] if held and isinstance(failure, NotHere) else [failure]
            continue
        revisions[_repo(model)] = facts.revision
        outcome.changed |= {model: facts} if facts != held else {}
    return _saved(inventory, outcome)


def _saved(inventory: "Inventory", outcome: Outcome) -> Outcome:
    if outcome.changed:
        try:
            lockfile.update(inventory.lock, outcome.changed)
        except Failure as failure:
            return Outcome(failures=[*outcome.failures, failure])
    for model, facts in outcome.changed.items():
        at = f" at {facts.revision[:12]}" if facts.revision else ""
        notice(f"Locked {model}{at}: {facts.weights_bytes / GIB:.1f} GiB of weights, {facts.context} tokens.")
    return outcome


def _wanted(inventory: "Inventory", registry: Registry, asked: bool) -> Iterator[tuple[str, str | None]]:
    """Each model with a token for it. An inventory that is refused may be so only for want of its lock."""
    for name, variables in inventory.hosts.items():
        if not (host := plan_host(name, variables, registry, len(inventory.hosts) == 1, [])):
            continue
        for lane in host.lanes.values():
            # Locking changes a lane's command, and an upgrade of lobes must restart no lane of the first release.
            may_restart = asked or lane.named or lane.facts or host.settings.edition > 1
            unshipped = lane.source in registry.facts or not lane.facts
            if lane.follows_lock and may_restart and unshipped and WEIGHTS.fullmatch(lane.source):
                yield lane.source, host.settings.hf_token


def _repo(model: str) -> str:
    return model if is_local(model) else model.partition(":")[0]
