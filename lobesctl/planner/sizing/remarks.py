"""Why a lane does not fit, with the arithmetic and the nearest thing that does, or what it gave up to fit."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from lobesctl.planner.engines import adapter_of
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.registry import Card, Registry
from lobesctl.planner.sizing.facts import GIB
from lobesctl.planner.sizing.fitting import CONCURRENCY, SHORTEST, longest_context, share_of, sized
from lobesctl.planner.sizing.room import overfull, total

ESTIMATED = 0.9  # the weights of the model list are rounded up


def refusals(lanes: Collection[LanePlan], registry: Registry, card: Card, gpus: int) -> Iterator[str]:
    for lane in lanes:
        if not lane.head and _outgrows(lane, card, _certain(lane)):
            yield _over_budget(lane, registry, card)
    blamed = set()
    for gpu, crowd in overfull(lanes, card.ceiling):
        derived = [lane for lane in crowd if "gpu_memory_utilization" in lane.derived and not lane.head]
        if not derived or total(crowd) - total(derived) > (card.ceiling or 0):
            parts = " + ".join(f"{each.name} {each.share:.2f}" for each in crowd)
            memory = f"the memory of GPU {gpu}" if gpus > 1 else "memory"
            yield (
                f"the lanes take {total(crowd):.2f} of {memory} ({parts}), over the ceiling of {card.ceiling:.2f} for "
                f"the card {card.name}. Lower a gpu_memory_utilization in lobes_lanes, or switch a lane off."
                + "".join(f" {each.name} shrinks with its context on {each.head}." for each in crowd if each.head)
            )
        elif (lane := max(derived, key=lambda each: each.share)).name not in blamed:
            blamed.add(lane.name)
            yield _no_room(lane, crowd, lanes, registry, card, gpus)


def warnings(lane: LanePlan, registry: Registry, card: Card) -> Iterator[str]:
    facts, where = lane.facts, lane.where
    need = lane.need
    if need and _outgrows(lane, card, need.total - (0 if lane.locked else need.weights * (1 - ESTIMATED))):
        yield f"{_over_budget(lane, registry, card)} It may not start as it is."
    if not lane.follows_lock:
        return
    if facts is None:
        yield f"{lane.source} is not locked, so nothing checks that it fits. Run `lobesctl lock`."
        return
    if lowered := lane.lowered:
        gets = {
            "concurrency": f"room for 1 full-length request, not {CONCURRENCY}",
            "context": f"a context of {lane.served.context}, of the model's {lane.entry.context}",
        }
        yield (
            f"to fit, {lane.name} gets {', and '.join(gets[field] for field in lowered)}. "
            f"To accept that, set {' and '.join(lowered)} in {where}."
        )
    if lane.gpu and not card.memory_gib:
        yield f"{lane.name} is not sized, since the memory of the card {card.name} is unknown. Set lobes_memory_gib."
    if flag := adapter_of(registry.engines[lane.engine]).defies_sizing(lane):
        yield f"{lane.name} is not sized, since lobes cannot tell what it needs with {flag}."
    elif facts.cautious:
        yield f"{lane.name}'s cache is a cautious figure, since lobes does not know the layers of {facts.architecture}."
    if facts.own_code and "--trust-remote-code" not in lane.given.args and "trust-remote-code" not in lane.entry.flags:
        yield (
            f"{lane.source} may need the code in its repository, which lobes never runs unasked. "
            f"If you trust it, add --trust-remote-code to {where}.args."
        )
    if facts.task != lane.task and not (lane.given.task or lane.given.args or lane.entry.flags):
        yield f"{lane.source} seems made for the task {facts.task}, and {lane.name} does {lane.task}."
    elif lane.task == "generate" and not (facts.has_template or lane.tool_parser or lane.given.args):
        yield f"{lane.source} has no chat template, so it may answer no chat. Name its instruction-tuned model."


def arithmetic(lane: LanePlan) -> str:
    need = lane.need
    assert need
    requests = f"{lane.concurrency} request{'s' * (lane.concurrency > 1)} of {lane.served.context} tokens"
    cache = f" + {_gib(need.cache)} of {'cautiously sized ' * _cautious(lane)}cache for {requests}" * bool(need.cache)
    each = f" on each of {lane.parallel} GPUs" * (lane.parallel > 1)
    return f"{_gib(need.weights)} of weights{cache} + {_gib(need.overhead)} of overhead = {_gib(need.total)}{each}"


def _certain(lane: LanePlan) -> float:
    """The part of its need that may refuse a budget which somebody chose. The rest is estimated, and only warns."""
    if not lane.need:
        return 0
    if not lane.locked:
        # An owner's `weights_gib` is that of the download, which the engine may quantize as it loads.
        return 0 if lane.follows_lock else lane.need.weights * ESTIMATED
    return lane.need.weights + (0 if lane.locked.cautious else lane.need.cache)


def _outgrows(lane: LanePlan, card: Card, size: float) -> bool:
    stated = lane.gpu and lane.share and not lane.measured and "gpu_memory_utilization" not in lane.derived
    return bool(stated and card.memory_gib and size > lane.share * card.memory_gib * GIB)


def _over_budget(lane: LanePlan, registry: Registry, card: Card) -> str:
    assert lane.need and card.memory_gib
    needed = share_of(lane.need, card)
    remedies = [f"set {lane.where}.gpu_memory_utilization to {needed:g}"] * (needed <= (card.ceiling or 1))
    remedies += _within(lane, registry, card, lane.share)
    budget = f"{lane.share:g} of {card.memory_gib:g} GiB, which is {lane.share * card.memory_gib:.1f} GiB"
    return f"{lane.name} needs {arithmetic(lane)}, and its budget is {budget}. To fit, {', or '.join(remedies)}."


def _no_room(
    lane: LanePlan, crowd: list[LanePlan], lanes: Collection[LanePlan], registry: Registry, card: Card, gpus: int
) -> str:
    assert card.ceiling and card.memory_gib
    others = [each for each in crowd if each is not lane]
    share = max(card.ceiling - total(others), 0)
    taken = "".join(f", less {each.share * card.memory_gib:.1f} for {each.name}" for each in others)
    remedies = [*_elsewhere(lane, lanes, registry, card, gpus), *_within(lane, registry, card, share)]
    remedies += (f"lower the context of the lane of {each.head}" for each in others if each.head)
    if others and lane.share <= card.ceiling:
        remedies.append("switch another lane off, or let lanes take turns with on_demand: true")
    return (
        f"{lane.name} ({lane.source}) needs {arithmetic(lane)}, and {share * card.memory_gib:.1f} GiB is left for it "
        f"({card.ceiling:.2f} of {card.memory_gib:g} GiB{taken}). To fit, {', or '.join(remedies)}."
    )


def _within(lane: LanePlan, registry: Registry, card: Card, share: float) -> list[str]:
    """The least change with which the lane fits in that share."""
    assert card.memory_gib
    adapter = adapter_of(registry.engines[lane.engine])
    context = longest_context(lane, adapter, card, share)
    settings = [f"context: {context}"] * (context < lane.served.context) + ["concurrency: 1"] * (lane.concurrency > 1)
    if context and settings:
        return [f"set {' and '.join(settings)} in {lane.where}"]
    least = adapter.need(lane, min(SHORTEST, lane.served.context), 1)
    assert least
    weights = (share * card.memory_gib * GIB - least.cache - least.overhead) * lane.parallel
    return [f"choose a model or a quantization{f' of under {_gib(weights)}' if weights > 0 else ' that is smaller'}"]


def _elsewhere(lane: LanePlan, lanes: Collection[LanePlan], registry: Registry, card: Card, gpus: int) -> list[str]:
    """The fewest of the host's GPUs that would hold it."""
    adapter, others = adapter_of(registry.engines[lane.engine]), [each for each in lanes if each is not lane]
    emptiest = sorted(range(gpus), key=lambda gpu: total(each for each in others if gpu in each.gpus))
    for count in range(1, gpus + 1 if lane.gpu else 0):
        moved = replace(lane, gpus=tuple(sorted(emptiest[:count])))
        moved = sized(moved, adapter, card, lane.served.context, lane.concurrency)
        if not any(adapter.cannot_split(moved)) and not any(overfull([*others, moved], card.ceiling)):
            return [f"set {lane.where}.gpus to {list(moved.gpus)}"]
    return []


def _cautious(lane: LanePlan) -> bool:
    return bool(lane.facts and lane.facts.cautious)


def _gib(size: float) -> str:
    return f"{size / GIB:.1f} GiB"
