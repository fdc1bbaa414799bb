"""`lobesctl fit`."""

import math
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from lobesctl.errors import Failure, nearest
from lobesctl.locking import as_model, inspect
from lobesctl.options import json_option
from lobesctl.output import notice, out, say, say_json, table
from lobesctl.planner.additions import spelled
from lobesctl.planner.engines import adapter_of
from lobesctl.planner.engines.llama_cpp import BATCH as GGUF_BATCH
from lobesctl.planner.engines.llama_cpp import is_gguf
from lobesctl.planner.engines.plain import is_local
from lobesctl.planner.engines.vllm import BATCH
from lobesctl.planner.host import with_memory
from lobesctl.planner.registry import Card, Registry, shipped
from lobesctl.planner.settings import LaneSettings
from lobesctl.planner.sizing.cache import paged, plain
from lobesctl.planner.sizing.facts import GIB, Facts
from lobesctl.planner.sizing.fitting import longest_context
from lobesctl.planner.sizing.trial import attempt


@click.command()
@click.argument("model")
@click.option("--card", help="Only this card.")
@click.option("--context", type=click.IntRange(min=1), help="The tokens of one request. Default: the model's own.")
@click.option("--memory", type=click.FloatRange(min=0.1), metavar="GIB", help="The memory of --card, or of generic.")
@json_option
def fit(model: str, card: str | None, context: int | None, memory: float | None, as_json: bool) -> None:
    """Show what a model needs, and which cards hold it.

    MODEL is a hub id, REPO:QUANT for a GGUF, or a folder or .gguf file on this machine.
    """
    cards = _cards(card, memory)
    model = as_model(f"./{model}" if Path(model).exists() and not is_local(model) else model)
    if is_local(model) and not Path(model).exists():
        raise Failure(f"there is no folder or file {model}.")
    facts = shipped().model_facts.get(model, Facts())
    facts = facts if facts.weights_bytes else inspect(model)
    if context and 0 < facts.context < context:
        raise Failure(f"--context {context} is over the model's own {facts.context}. Lower it.")
    if not (context or facts.context):
        raise Failure(f"{model} does not state its context. Give --context.")
    registry = replace(shipped(), facts={model: facts})
    entry, tokens = registry.models.get(model), context or facts.context
    found = {
        "task": entry.task if entry else facts.task,
        "architecture": facts.architecture,
        "revision": facts.revision,
        "quantization": facts.quant,
        "weights_gib": round(facts.weights_bytes / GIB, 2),
        "context": facts.context,
        "kv_bytes": _cache(model, facts, tokens),
        "cautious": facts.cautious,
        "tool_parser": (entry and entry.tool_parser) or facts.tool_parser,
        "reasoning_parser": (entry and entry.reasoning_parser) or facts.reasoning_parser,
        "cards": {each.name: _on(each, LaneSettings(model=model, context=context), registry) for each in cards},
    }
    if as_json:
        say_json(found)
    else:
        _show(model, found, tokens)


def _cards(typed: str | None, memory: float | None) -> list[Card]:
    if memory and not math.isfinite(memory):
        raise Failure(f"--memory {memory} is no number of GiB.")
    cards = shipped().cards
    if typed is None and memory is None:
        return [card for card in cards.values() if card.memory_gib]
    if not (name := spelled(typed or "generic", cards)):
        raise Failure(f"--card '{typed}' is unknown. {nearest(str(typed).lower(), cards)}")
    card = with_memory(cards[name], memory)
    if card.device == "gpu" and not card.memory_gib:
        raise Failure(f"the card {name} comes in many sizes. Give --memory.")
    return [card]


def _cache(model: str, facts: Facts, tokens: int) -> int:
    if is_gguf(model):
        return plain(facts.layers, tokens, facts.precision, GGUF_BATCH)
    return paged(facts.layers, tokens, facts.precision, BATCH)


def _on(card: Card, given: LaneSettings, registry: Registry) -> dict[str, Any]:
    lane, problems = attempt(given, card, registry)
    adapter = adapter_of(registry.engines[lane.engine])
    longest = longest_context(lane, adapter, card, card.ceiling) if card.ceiling else lane.entry.context
    return {
        "fits": not problems,
        "max_context": longest,
        "usable_gib": round(card.ceiling * card.memory_gib, 1) if card.ceiling and card.memory_gib else None,
        "needs_gib": round(lane.need.total / GIB, 1) if lane.need else None,
    }


def _show(model: str, found: dict[str, Any], tokens: int) -> None:
    quant = "" if found["quantization"] == "none" else f", {found['quantization']}"
    parsers = [f"{found[f'{kind}_parser']} for {kind}" for kind in ("tool", "reasoning") if found[f"{kind}_parser"]]
    say(f"{model} ({found['architecture']}{quant}): {found['task']}, up to {found['context'] or tokens} tokens")
    say(f"  weights  {found['weights_gib']:.1f} GiB")
    say(f"  cache    {found['kv_bytes'] / GIB:.1f} GiB for one request of {tokens} tokens")
    say(f"  parsers  {', '.join(parsers) or 'none'}\n")
    cards = table("card", "fits", "longest context", "would take", "of usable")
    for name, on in found["cards"].items():
        sizes = (f"{on[field]} GiB" if on[field] else "-" for field in ("needs_gib", "usable_gib"))
        cards.add_row(name, "yes" if on["fits"] else "no", str(on["max_context"] or "-"), *sizes)
    out.print(cards)
    if found["cautious"]:
        notice(
            f"warning: the cache is a cautious figure, since lobes does not know the layers of {found['architecture']}."
        )
