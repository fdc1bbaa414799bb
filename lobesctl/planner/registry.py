"""The registry: the data of group_vars/, typed. Users add models, cards and shapes in the same form."""

from functools import cache
from typing import Any, Literal

import msgspec
import yaml
from msgspec import Struct

from contract.catalog import Gauges, Task
from lobesctl.planner.sizing.facts import Facts
from lobesctl.project import DATA

_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader  # the first is ten times as fast

Device = Literal["gpu", "cpu"]
Flags = dict[str, Any]  # without the dashes; true is a bare flag, false drops one, and a mapping is passed as JSON


class Slot(Struct, frozen=True, kw_only=True):
    """A role, or a spare lane."""

    backend: str
    task: Task
    model: str
    also: tuple[str, ...] = ()
    optional: bool = False
    path: str = ""
    responsibilities: tuple[str, ...] = ()
    responsibilities_when_loaded: tuple[str, ...] = ()
    forbidden_responsibilities: tuple[str, ...] = ()
    context: int | None = None
    gpu_memory_utilization: float | None = None
    image: str | None = None

    @property
    def speech(self) -> bool:
        return self.task in ("stt", "tts")


class ModelEntry(Struct, frozen=True, kw_only=True):
    task: Task = "generate"
    context: int = 0
    quant: str = "none"
    inputs: tuple[Literal["text", "image", "video", "audio"], ...] = ("text",)
    engine: str | None = None
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    speculation: dict[str, Any] | None = None
    tokenizer: str | None = None
    chat_template: Literal["qwen3_reranker.jinja"] | None = None
    flags: Flags = {}
    files: tuple[str, ...] = ()
    weights_gib: float = 0
    gpu_memory_utilization: float | None = None
    variant_of: str | None = None


class Budget(Struct, frozen=True, kw_only=True):
    """What a card or a shape says about one lane."""

    model: str | None = None
    context: int | None = None
    gpu_memory_utilization: float | None = None
    flags: Flags = {}
    measured_on: tuple[str, ...] | None = None


class Card(Struct, frozen=True, kw_only=True):
    name: str = ""
    family: str = ""  # the shipped card that this one is, or is like
    gpu: Literal["none", "reservation", "runtime"] = "reservation"
    gpu_name: str | None = None
    board_name: str | None = None
    memory_gib: float | None = None
    unified: bool = False
    ceiling: float | None = None
    shape: str = "machine-as-brain"
    iowait_threshold: float | None = None
    cannot_run: tuple[str, ...] = ()
    lanes: dict[str, Budget] = {}

    @property
    def device(self) -> Device:
        return "cpu" if self.gpu == "none" else "gpu"


class Shape(Struct, frozen=True, kw_only=True):
    name: str = ""
    lanes: dict[str, Budget] = {}
    cards: dict[str, dict[str, Budget]] = {}
    measured_on: tuple[str, ...] = ()


class Image(Struct, frozen=True, kw_only=True):
    name: str
    entrypoint: str


class ImageNeeds(Struct, frozen=True, kw_only=True):
    driver: int = 0
    set_up: str | None = None


class Engine(Struct, frozen=True, kw_only=True):
    """docs/engines.md says what each field means."""

    adapter: str = "plain"
    tasks: tuple[Task, ...]
    runs_on: tuple[Device, ...] = ("cpu",)
    environment: str | None = None
    sidecar: str | None = None
    images: dict[str, Image] = {}
    program: tuple[str, ...]
    arguments: tuple[str, ...] = ()
    flags: Flags = {}
    env: dict[str, str] = {}
    cache_variable: str | None = None
    shared_memory: bool = False
    shares: dict[Task, float] = {}
    memory_gib: float = 0
    contexts: dict[Task, int] = {}
    gauges: Gauges | None = None
    forces_tools: bool = True
    reports: dict[Literal["weights", "cache", "total"], tuple[str, ...]] = {}


class Environment(Struct, frozen=True, kw_only=True):
    base: Literal["python_image", "vllm_image"]
    dockerfile: str | None = None
    package: str | None = None
    imports: tuple[str, ...] = ()  # the other packages of lobes that it needs
    requirements: str | None = None
    pins: tuple[str, ...] = ()


class Parsers(Struct, frozen=True, kw_only=True):
    architecture: str = "*"
    template: tuple[str, ...] = ()
    tool: str | None = None
    reasoning: str | None = None


class Registry(Struct, frozen=True, kw_only=True, rename=lambda name: f"shipped_{name}"):
    roles: dict[str, Slot]
    spare_lanes: dict[str, Slot]
    tiers: dict[str, str]
    models: dict[str, ModelEntry]
    cards: dict[str, Card]
    shapes: dict[str, Shape]
    engines: dict[str, Engine]
    environments: dict[str, Environment]
    vllm_image: str
    images: dict[str, ImageNeeds]
    image_faults: dict[str, str]
    first_edition: dict[str, Any]
    defaults: dict[str, Any]
    architectures: dict[str, dict[str, Any]]
    parsers: tuple[Parsers, ...]
    model_facts: dict[str, Facts]  # of shipped models
    facts: dict[str, Facts] = {}  # from lobes.lock

    def needs_of(self, image: str | None) -> ImageNeeds:
        return next((needs for start, needs in self.images.items() if (image or "").startswith(start)), ImageNeeds())

    @property
    def slots(self) -> dict[str, Slot]:
        return self.roles | self.spare_lanes

    @property
    def names(self) -> dict[str, str]:
        """Every name that a slot answers to."""
        return {name: lane for lane, slot in self.slots.items() for name in (lane, slot.backend, *slot.also)}


@cache
def shipped() -> Registry:
    """Only a command calls this. Everything below one is given its registry."""
    merged: dict[str, Any] = {}
    for path in sorted(DATA.glob("*.yml")):
        merged |= yaml.load(path.read_bytes(), _LOADER)
    for name, card in merged["shipped_cards"].items():
        card.update(name=name, family=name)
    for name, shape in merged["shipped_shapes"].items():
        shape.update(name=name)
    return msgspec.convert(merged, Registry)
