"""The adapter of an engine that its data entry describes in full. Other adapters override what differs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace as replace_fields
from itertools import pairwise
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from contract.release import Download
from lobesctl.planner.lanes import LanePlan, Rank
from lobesctl.planner.registry import Engine, Flags, Registry, Slot
from lobesctl.planner.settings import Settings
from lobesctl.planner.sizing.cache import plain
from lobesctl.planner.sizing.facts import GIB, Facts, Need

NO_PARSER = ("none", "false")
PROCESS_GIB = 0.5  # Python with torch loaded


class Place(Struct, frozen=True, kw_only=True):
    """What the engine's process sees."""

    root: str  # lobes_dir
    address: str
    port: int


class EngineAdapter:
    extras: tuple[str, ...] = ()  # which of the parsers, adapters, projector and across a lane may set
    resizing: tuple[str, ...] = ()  # flags with which the model's files no longer tell what the engine takes
    stretching: tuple[str, ...] = ()  # flags and variables with which a context may exceed the model's own
    takes_imported_flags = False  # those of lobes-cli's .env files

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def claims(self, source: str) -> bool:
        """Whether these weights go to this engine on every card, unless the user names another."""
        return False

    def image(self, settings: Settings, slot: Slot) -> str | None:
        """An image that takes the place of the engine's own."""
        return None

    def describe(self, lane: LanePlan) -> LanePlan:
        """Fill in what the lane can do on this engine."""
        parser = self.tool_parser(lane)
        parser = None if parser in NO_PARSER else parser
        return replace(lane, tool_parser=parser, served=replace_fields(lane.served, tools=parser is not None))

    def tool_parser(self, lane: LanePlan) -> str | None:
        return lane.given.tool_parser

    def objections(self, lane: LanePlan) -> Iterator[str]:
        yield from self.cannot_split(lane)
        for field in ("tool_parser", "reasoning_parser", "adapters", "projector", "across"):
            if getattr(lane.given, field) and field not in self.extras:
                yield f"{lane.where}.{field} is no setting of {lane.engine}, which this lane runs. Remove it."
        if ":" in lane.source and not (is_local(lane.source) or self.claims(lane.source)):
            yield f"{lane.where}.model {lane.source} names a GGUF, which {lane.engine} cannot load. Remove the engine."
        owned = self.owned_flags(lane)
        for word in lane.given.args:
            if setting := owned.get(flag_of(word)):
                yield f"{lane.where}.args may not hold {word}. Set {setting} instead."

    def cannot_split(self, lane: LanePlan) -> Iterator[str]:
        """Why the lane cannot be spread over its GPUs."""
        if len(lane.gpus) > 1:
            yield f"{lane.where}.gpus names several, and {lane.engine} runs on one. Keep one."

    def concurrency(self, lane: LanePlan) -> int | None:
        """The full-length requests that the lane is told to have room for."""
        return lane.given.concurrency

    def need(self, lane: LanePlan, context: int, concurrency: int) -> Need | None:
        """None if nothing is known of the model. On a CPU, torch computes in 32 bits."""
        if not (facts := known(lane)):
            return None
        cache = concurrency * plain(facts.layers, context, 4, batch=context)
        return Need(weights=weights(facts, 4), cache=cache, overhead=round(PROCESS_GIB * GIB))

    def defies_sizing(self, lane: LanePlan) -> str | None:
        return next((flag for flag in lane.told if flag in self.resizing), None)

    def owned_flags(self, lane: LanePlan) -> dict[str, str]:
        """Flags that the planner has to know, to keep the budget and the catalog true, and the setting of each."""
        return {
            "--served-model-name": f"{lane.where}.served_name",
            "--max-model-len": f"{lane.where}.context",
            "--gpu-memory-utilization": f"{lane.where}.gpu_memory_utilization",
            "--tool-call-parser": f"{lane.where}.tool_parser",
            "--port": "lobes_lane_port",
            "--host": "lobes_listen",
            "--api-key": "lobes_api_key",
        }

    def warnings(self, lane: LanePlan, settings: Settings, registry: Registry) -> Iterator[str]:
        yield from ()

    def arguments(self, lane: LanePlan, place: Place) -> tuple[str, ...]:
        """A flag in the lane's `args` replaces the same one of any other source."""
        flags = self.engine.flags | self.flags(lane, place) | lane.flags | {"host": place.address, "port": place.port}
        replaced = {flag_of(word).removeprefix("--").removeprefix("no-") for word in lane.given.args}
        kept = {name: value for name, value in flags.items() if value is not False and name not in replaced}
        words = (word for name, value in kept.items() for word in self.words(name, value))
        return (*self.leading(lane, place), *words, *self.given_words(lane))

    def leading(self, lane: LanePlan, place: Place) -> list[str]:
        """The words that say what to serve, which nothing replaces."""
        fields = {
            "model": lane.source,
            "served_name": lane.served.id,
            "context": lane.served.context or "auto",
            "task": lane.task,
            "voices": f"{place.root}/voices",
        }
        return [word.format_map(fields) for word in self.engine.arguments]

    def flags(self, lane: LanePlan, place: Place) -> Flags:
        """A model's flags are written for one engine."""
        return lane.entry.flags if lane.entry.engine == lane.engine else {}

    def words(self, flag: str, value: object) -> tuple[str, ...]:
        return (f"--{flag}" if value is True else f"--{flag}={as_text(value)}",)

    def given_words(self, lane: LanePlan) -> Sequence[str]:
        return lane.given.args

    def rank_arguments(self, rank: Rank) -> tuple[str, ...]:
        """What one host of a lane with `across` adds to the arguments that all share."""
        return ()

    def rank_env(self, rank: Rank) -> dict[str, str]:
        return {}

    def thinks(self, lane: LanePlan, arguments: Sequence[str]) -> bool:
        return False

    def body_fields(self, lane: LanePlan, lora: str | None) -> dict[str, Any]:
        """What a request's body needs to get that LoRA adapter, or none, besides its name as the model."""
        return {}

    def folders(self, lane: LanePlan) -> tuple[str, ...]:
        """The folders of lobes_dir that the engine reads."""
        return ("voices",) if lane.task == "tts" else ("files",) if "chat-template" in self._stated(lane) else ()

    def paths(self, lane: LanePlan) -> list[str]:
        return [source for source in (lane.source, *lane.given.adapters.values()) if is_local(source)]

    def downloads(self, lane: LanePlan) -> tuple[Download, ...]:
        return tuple(
            Download(repo=repo, revision=self.revision(lane) if repo == lane.source else None, files=files)
            for repo, files in self.repos(lane).items()
            if not is_local(repo)
        )

    def revision(self, lane: LanePlan) -> str | None:
        return lane.locked.revision if lane.locked and "--revision" not in lane.told else None

    def repos(self, lane: LanePlan) -> dict[str, tuple[str, ...]]:
        """Each repository that the engine loads, with the patterns of the files that it needs."""
        return {lane.source: lane.entry.files} | dict.fromkeys(lane.given.adapters.values(), ())

    def _stated(self, lane: LanePlan) -> Flags:
        return self.flags(lane, Place(root="", address="", port=0)) | lane.flags


def is_local(source: str) -> bool:
    return source.startswith("/")


def stated_flags(lane: LanePlan) -> dict[str, str]:
    """A flag in `args` that has no value of its own gets the next word."""
    stated = (lane.entry.flags if lane.entry.engine in (None, lane.engine) else {}) | lane.flags
    flags = {f"--{name}": as_text(value) for name, value in stated.items() if value is not False}
    words = pairwise((*lane.given.args, ""))
    return flags | {flag_of(word): word.partition("=")[2] or after for word, after in words if word.startswith("-")}


def known(lane: LanePlan) -> Facts | None:
    """The model's facts, with its entry's estimate where they lack its weights."""
    facts, entry = lane.facts or Facts(), lane.entry
    if facts.weights_bytes:
        return facts
    return (
        replace(facts, weights_bytes=round(entry.weights_gib * GIB), quant=entry.quant) if entry.weights_gib else None
    )


def weights(facts: Facts, precision: int) -> int:
    """Their bytes once an engine has loaded them."""
    return facts.weights_bytes * precision // facts.precision if facts.quant == "none" else facts.weights_bytes


def flag_of(word: str) -> str:
    return word.partition("=")[0].replace("_", "-")


def as_text(value: object) -> str:
    return json.dumps(value, separators=(",", ":")) if isinstance(value, dict | list) else str(value)


ADAPTER = EngineAdapter
