"""What a locked model tells of its lane, wherever the user has not said otherwise."""

from collections.abc import Sequence
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from lobesctl.planner.engines.plain import EngineAdapter
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.registry import Budget, Card, ModelEntry
from lobesctl.planner.sizes import first
from lobesctl.planner.sizing.facts import GIB, Facts


def derive(lane: LanePlan, adapter: EngineAdapter, card: Card, own: Sequence[Budget]) -> LanePlan:
    """Its context becomes the most that it could use, and `derived` says what may yet be chosen to fit the host."""
    if not (facts := lane.locked):
        return lane
    given, entry = lane.given, _described(lane, facts, adapter)
    served = replace_fields(
        lane.served,
        context=given.context or min(lane.served.context, entry.context or lane.served.context),
        quant=facts.quant if lane.served.quant in ("", "none") and lane.task == "generate" else lane.served.quant,
    )
    lane = replace(lane, entry=entry, served=served)
    if adapter.defies_sizing(lane) or not (entry.context or given.context):
        return lane
    derived = [] if adapter.concurrency(lane) else ["concurrency"]
    if not card.memory_gib:
        # On a CPU everything is taken to fit, but an engine that has a usual context keeps to it.
        context = served.context or (0 if lane.gpu else entry.context)
        guessed = lane.guessed if lane.gpu or context < entry.context else ()
        return replace(lane, served=replace_fields(served, context=context), derived=tuple(derived), guessed=guessed)

    share = first(given.gpu_memory_utilization, entry.gpu_memory_utilization, *(b.gpu_memory_utilization for b in own))
    context = given.context or min(first(*(budget.context for budget in own)) or 0, entry.context)
    if not context and lane.task != "generate" and (usual := adapter.engine.contexts.get(lane.task)):
        context = min(usual, entry.context)  # these read an input in one step, whose memory grows fast with it
    derived += ["context"] * (not context) + ["gpu_memory_utilization"] * (not share)
    served = replace_fields(served, context=context or entry.context)
    return replace(lane, served=served, share=share or 0, derived=tuple(derived), guessed=(), measured=False)


def _described(lane: LanePlan, facts: Facts, adapter: EngineAdapter) -> ModelEntry:
    """The quantization stays out of the entry: an engine that is told none picks the fastest kernels for it."""
    entry, chats = lane.entry, lane.task == "generate"
    stretched = not {*lane.told, *lane.given.env}.isdisjoint(adapter.stretching)
    return replace(
        entry,
        context=max(entry.context or facts.context, (lane.given.context or 0) * stretched),
        weights_gib=round(facts.weights_bytes / GIB, 2),
        files=entry.files or facts.files,
        tool_parser=entry.tool_parser or (facts.tool_parser if chats else None),
        reasoning_parser=entry.reasoning_parser or (facts.reasoning_parser if chats else None),
    )
