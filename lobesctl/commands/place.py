"""`lobesctl place`."""

from collections.abc import Iterator

import click
from msgspec.structs import replace

from lobesctl import inventory, placing
from lobesctl.errors import Failure
from lobesctl.locking import as_model, inspect, lockfile
from lobesctl.new_inventory import in_one_line
from lobesctl.options import Source, reads_inventory
from lobesctl.output import notice, say
from lobesctl.placing import Placement, files
from lobesctl.placing.splice import merged
from lobesctl.planner import HostPlan
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.settings import read_settings
from lobesctl.planner.sizing.facts import Facts
from lobesctl.planner.sizing.room import crowds, total


@click.command()
@click.argument("lanes", nargs=-1, required=True, metavar="LANE=MODEL...")
@click.option("--replicas", type=click.IntRange(min=1), help="Hosts for each lane. By default as many as now, or 1.")
@click.option("--write", is_flag=True, help="Change the inventory. Without it, only show the lines.")
@reads_inventory
def place(source: Source, lanes: tuple[str, ...], replicas: int | None, write: bool) -> None:
    """Choose hosts, GPUs and contexts for models."""
    models, read = _models(lanes), inventory.read(source)
    facts = _unlocked(models, read)
    registry = replace(read.registry, facts=read.registry.facts | facts)
    placement = placing.place(read.hosts, registry, models, replicas, read.selected)
    for name in read.selected:
        for reason in _reasons(placement, placement.before.hosts[name], placement.after.hosts[name]):
            say(f"# {name}: {reason}")
    for name, changes in placement.changes.items():
        say(f"{name}:\n  lobes_lanes:")
        for lane, fields in changes.items():
            removed = [field for field, value in fields.items() if value is None]
            without = f"  # and remove {', '.join(removed)}" if removed else ""
            say(f"    {in_one_line({lane: merged({}, fields)})[1:-1]}{without}")
    for warning in placement.after.warnings:
        if warning not in placement.before.warnings:
            notice(f"warning: {warning}")
    for name, guessed in placement.guessed.items():
        notice(f"warning: {name}: the memory of {', '.join(guessed)} is only a guess. Run `lobesctl lock` first.")

    if not placement.changes:
        say("# No change.")
    elif write:
        texts = files.edited(read.sources, read.hosts, placement.changes)
        if facts:
            lockfile.update(read.lock, facts)
        files.save(texts)
        say(f"# Wrote {', '.join(map(str, texts))}. Next: lobesctl deploy")
    else:
        say("# Add --write to put that into the inventory.")


def _models(lanes: tuple[str, ...]) -> dict[str, str]:
    models: dict[str, str] = {}
    for typed in lanes:
        lane, _, model = (part.strip() for part in typed.partition("="))
        if not (lane and model):
            raise Failure(f"'{typed}' is not LANE=MODEL. Write it as in coder=Qwen/Qwen3-Coder-30B-A3B-Instruct.")
        if lane in models:
            raise Failure(f"{lane} is named twice. Give it once, and use --replicas for copies.")
        models[lane] = as_model(model)
    return models


def _unlocked(models: dict[str, str], read: inventory.Inventory) -> dict[str, Facts]:
    """The facts that the planner lacks. A shipped model in a role needs none."""
    registry, found = read.registry, dict[str, Facts]()
    tokens = (read_settings(variables, registry.defaults, []).hf_token for variables in read.hosts.values())
    token = next(filter(None, tokens), None)
    for lane, model in models.items():
        shipped = registry.model_facts.get(model)
        known = (model in registry.models and lane.lower() in registry.names) or (shipped and shipped.weights_bytes)
        if not (known or model in registry.facts or model in found):
            # A host's cache offers an engine one revision of a repository, whatever the quantization.
            repo = model.partition(":")[0]
            kin = (facts for other, facts in (registry.facts | found).items() if other.partition(":")[0] == repo)
            found[model] = inspect(model, token, next((facts.revision for facts in kin), None))
    return found


def _reasons(placement: Placement, before: HostPlan, after: HostPlan) -> Iterator[str]:
    for name in dict.fromkeys([*before.lanes, *after.lanes]):
        old, new = before.lanes.get(name), after.lanes.get(name)
        if new is None:
            yield f"{name} is switched off here."
        elif name not in placement.lanes:
            if old and (old.served.context, old.concurrency) != (new.served.context, new.concurrency):
                yield f"{name} restarts with {_size(new)}, in place of {_size(old)}."
        elif not new.adopted:
            same = old and (old.source, old.gpus) == (new.source, new.gpus)
            yield f"{name} {'stays' if same else 'goes'} here, with {_size(new)}{_memory(new, after)}."


def _size(lane: LanePlan) -> str:
    if not lane.served.context:
        return lane.source
    return f"{lane.served.context} tokens" + (f" for each of {lane.concurrency} requests" * (lane.concurrency > 1))


def _memory(lane: LanePlan, host: HostPlan) -> str:
    memory, ceiling = host.card.memory_gib, host.card.ceiling
    if not (memory and ceiling):
        return ""
    fullest = max(total(crowd) for gpu, crowd in crowds(host.lanes.values()) if gpu in lane.gpus)
    gpus = f" of GPU {' and of GPU '.join(map(str, lane.gpus))}" if host.settings.gpus > 1 else ""
    return f". It takes {lane.share * memory:.1f} GiB{gpus}, and leaves {(ceiling - fullest) * memory:.1f} GiB"
