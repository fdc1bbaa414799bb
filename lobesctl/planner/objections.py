"""What is wrong with the lanes of a host."""

import re
from collections.abc import Iterator, Mapping

from contract.release import GATEWAY
from lobesctl.planner.engines import adapter_of
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.network import LOOPBACK, split_url
from lobesctl.planner.registry import Card, Registry
from lobesctl.planner.settings import Settings
from lobesctl.planner.sizing.remarks import refusals

PLAIN_WORD = re.compile(r"[A-Za-z0-9][\w.-]{0,62}", re.ASCII)
WEIGHTS = re.compile(r"/.+|\w[\w.-]*(/[\w.-]+)?(:[\w.-]+)?")


def objections(lanes: Mapping[str, LanePlan], registry: Registry, settings: Settings, card: Card) -> Iterator[str]:
    runnable = []
    for lane in lanes.values():
        yield from _names(lane)
        yield from _model(lane)
        if lane.given.url:
            if split_url(lane.given.url) is None:
                yield f"{lane.where}.url must be a plain URL, as in http://{LOOPBACK}:11434."
            for field in ("gpus", "concurrency", "on_demand"):
                if getattr(lane.given, field):
                    yield f"{lane.where}.{field} is for a lane that lobes starts, and this one has a url. Remove one."
        elif unfit := _unfit(lane, registry, settings, card):
            yield unfit
        else:
            runnable.append(lane)
            yield from _deployed(lane)
            yield from _gpus(lane, settings, card)
            yield from adapter_of(registry.engines[lane.engine]).objections(lane)
    yield from refusals(runnable, registry, card, settings.gpus)


def _names(lane: LanePlan) -> Iterator[str]:
    """A deployed lane's name is also that of a container, a process and a log file."""
    if not (lane.name.strip() and lane.name.isprintable()):
        yield f"lobes_lanes names the lane {lane.name!r}. Give it a name that can be printed."
    plain = [(f"{lane.where}.adapters", name) for name in lane.given.adapters]
    for where, name in plain if lane.adopted else [("lobes_lanes", lane.name), *plain]:
        if name.lower() == GATEWAY:
            yield f"{where} names '{name}', which is the name of the host's gateway. Rename it."
        elif not PLAIN_WORD.fullmatch(name):
            yield f"{where} names {name!r}. Use one word of at most 63 letters, digits, '.', '_' and '-'."


def _model(lane: LanePlan) -> Iterator[str]:
    where, entry = lane.where, lane.entry
    if lane.given.task not in (None, lane.task):
        yield f"{where}.task is {lane.given.task}, and {lane.name} does {lane.task}. Give the lane a name of your own."
    if entry.task != lane.task:
        yield f"{where}.model {lane.source} is for the task {entry.task}, and {lane.name} does {lane.task}."
    if 0 < entry.context < lane.served.context:
        yield f"{where}.context {lane.served.context} is over the model's own {entry.context}. Lower it."


def _unfit(lane: LanePlan, registry: Registry, settings: Settings, card: Card) -> str | None:
    """Why the lane's engine cannot run it on this host, if it cannot."""
    engine, slot = registry.engines[lane.engine], registry.slots.get(lane.name)
    native, speech = settings.runtime == "native", lane.task in ("stt", "tts")
    if lane.task not in engine.tasks:
        able = ", ".join(name for name, other in registry.engines.items() if lane.task in other.tasks)
        return (
            f"the engine {lane.engine} cannot do {lane.name}'s task, {lane.task}. Set {lane.where}.engine to: {able}."
        )

    needs_gpu = card.device == "cpu" and "cpu" not in engine.runs_on
    if (slot and lane.name in card.cannot_run and lane.source == slot.model) or (needs_gpu and engine.sidecar):
        switch = "Set lobes_audio: false" if speech else "Choose another lobes_shape"
        return (
            f"the card {card.name} cannot run {lane.name} ({lane.source}). "
            f"{switch}, or give {lane.where} another model, a url, or enabled: false."
        )
    if needs_gpu and not (lane.program if native else lane.given.image or settings.vllm_image):
        own = f"lobes_programs.{lane.engine}" if native else f"{lane.where}.image"
        return (
            f"the card {card.name} cannot run {lane.name}: lobes's {lane.engine} needs a GPU. Set {own} to a CPU build."
        )
    if lane.gpu and speech and native:
        return f"{lane.name} on a GPU needs the torch of the vLLM image. Set lobes_runtime: docker."
    return None


def _deployed(lane: LanePlan) -> Iterator[str]:
    where, given = lane.where, lane.given
    if given.api_key:
        yield f"{where}.api_key is for a server adopted by url. Did you mean lobes_api_key?"
    weights = {"model": lane.source} | {f"adapters.{name}": source for name, source in given.adapters.items()}
    for field, source in weights.items():
        if source.startswith("-"):
            yield f"{where}.{field} '{source}' is no model id. Flags go in {where}.args."
        elif not WEIGHTS.fullmatch(source):
            yield f"{where}.{field} '{source}' is neither a hub id nor a path that starts with /."
    for variable in given.env:
        if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
            yield f"{where}.env '{variable}' is no name for an environment variable."
    for word in given.args:
        if joined := re.match(r"(--?[A-Za-z][\w.-]*)\s", word):
            yield f"{where}.args has {joined[1]} and its value in one item. Make them two items."


def _gpus(lane: LanePlan, settings: Settings, card: Card) -> Iterator[str]:
    where, gpus = f"{lane.where}.gpus", lane.given.gpus
    if gpus and not lane.gpu:
        yield f"{where} is set, but {lane.engine} runs on the CPU of this host, whose card is {card.name}. Remove it."
    elif len(set(gpus)) < len(gpus):
        yield f"{where} names a GPU twice. Keep one."
    elif gpus and max(gpus) >= settings.gpus:
        has = f"GPUs 0 to {settings.gpus - 1}" if settings.gpus > 1 else "only GPU 0"
        yield f"{where} names GPU {max(gpus)}, and this host has {has}. Correct it, or lobes_gpus."
