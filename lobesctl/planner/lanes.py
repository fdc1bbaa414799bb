"""Which lanes a host runs: its shape, fitted to its card, under the user's `lobes_lanes`."""

import re
from typing import TypeVar

from msgspec import Struct

from contract.catalog import Model, Task
from lobesctl.errors import nearest
from lobesctl.planner.data import Budget, Card, Data, Flags, ModelEntry, Shape, Slot
from lobesctl.planner.network import LOOPBACK, split_url
from lobesctl.planner.settings import LaneSettings, Settings

T = TypeVar("T")


class LanePlan(Struct, frozen=True, kw_only=True):
    name: str
    backend: str
    task: Task
    url: str
    engine: str | None  # None for an adopted server
    source: str  # the id that the weights are loaded from
    entry: ModelEntry
    served: Model
    tool_parser: str | None
    flags: Flags  # the card's and the shape's
    share: float  # of the card's memory
    measured: bool
    image: str | None  # None for the engine's own
    given: LaneSettings

    @property
    def adopted(self) -> bool:
        return self.engine is None


class LanePlanner:
    """Plans the lanes of one host. Whatever is wrong is added to `problems`."""

    def __init__(self, data: Data, settings: Settings, card: Card, shape: Shape, problems: list[str]) -> None:
        self.data, self.settings, self.card, self.shape, self.problems = data, settings, card, shape, problems

    def plan(self) -> tuple[dict[str, LanePlan], tuple[str, ...]]:
        """The lanes that run, in the order that they start, and the roles that are switched off."""
        names = self.data.names
        given = {names.get(name.lower(), name): lane for name, lane in self.settings.lanes.items()}
        lanes: dict[str, LanePlan] = {}
        switched_off: list[str] = []
        for name, slot in self.data.slots.items():
            lane = given.pop(name, None)
            if self._runs(name, slot, lane):
                lanes[name] = self._lane(name, slot, lane or LaneSettings())
            elif name in self.shape.lanes and name in self.data.roles and name not in self.card.cannot_run:
                switched_off.append(name)

        for name, lane in given.items():
            if not lane.url:
                remedy = f"{nearest(name, self.data.slots)} A lane of your own needs a url."
                self.problems.append(f"lobes_lanes names the unknown lane '{name}'. {remedy}")
            elif lane.enabled is not False:
                lanes[name] = self._lane(name, Slot(backend=name, task="generate", model=name), lane)
        self._check_ceiling(lanes)
        return lanes, tuple(switched_off)

    def _runs(self, name: str, slot: Slot, lane: LaneSettings | None) -> bool:
        if lane and lane.enabled is False:
            return False
        if lane and (lane.url or name in self.data.spare_lanes):
            return True
        wanted = not slot.speech or self.settings.audio or bool(lane and lane.enabled)
        if name in self.shape.lanes or (lane and lane.model):
            return wanted
        if lane or (slot.speech and wanted):
            variable = f"lobes_lanes.{name}" if lane else "lobes_audio"
            self.problems.append(
                f"{variable} is set, but the shape {self.shape.name} has no {name}. "
                f"Choose another lobes_shape, or give lobes_lanes.{name} a model or a url."
            )
        return False

    def _lane(self, name: str, slot: Slot, given: LaneSettings) -> LanePlan:
        where = f"lobes_lanes.{name}"
        of_card = self.card.lanes.get(name, Budget())
        of_shape = [
            self.shape.cards.get(self.card.family, {}).get(name, Budget()),
            self.shape.lanes.get(name, Budget()),
        ]
        # A card that has to choose the model also knows better than the shape what context it can hold.
        card_chooses = of_card.model and not any(budget.model for budget in of_shape)
        budgets = [of_card, *of_shape] if card_chooses else [*of_shape, of_card]

        source = given.model or _first(*(budget.model for budget in budgets)) or slot.model
        listed = self.data.models.get(source)
        # Nothing is known of an unlisted model, so the gateway lets every kind of input through to it.
        entry = listed or ModelEntry(task=slot.task, quant="", inputs=("text", "image", "video", "audio"))
        engine = self._engine(slot.task, entry)
        if entry.task != slot.task:
            self.problems.append(f"{where}.model {source} is for the task {entry.task}, and {name} does {slot.task}.")

        context = _first(*(budget.context for budget in budgets), slot.context, entry.context) or 0
        context = 0 if slot.speech else given.context or min(context, entry.context or context)
        if 0 < entry.context < context:
            self.problems.append(f"{where}.context {context} is over the model's own {entry.context}. Lower it.")
        share = _first(
            given.gpu_memory_utilization,
            entry.gpu_memory_utilization,
            *(budget.gpu_memory_utilization for budget in budgets),
            slot.gpu_memory_utilization,
        )
        if not given.url:
            self._check_deployed(name, slot, given, source, engine, context, share)

        on_vllm = engine == "vllm"
        tool_parser = given.tool_parser or (entry.tool_parser if on_vllm else None)
        tool_parser = None if tool_parser in ("none", "false") else tool_parser
        image = given.image or (self.settings.vllm_image or slot.image if on_vllm else None)
        changed = source != slot.model or image or given.context or given.gpu_memory_utilization or given.url
        measured_on = _first(*(budget.measured_on for budget in of_shape), self.shape.measured_on) or ()
        return LanePlan(
            name=name,
            backend=slot.backend,
            task=slot.task,
            url=self._url(name, given),
            engine=None if given.url else engine,
            source=source,
            entry=entry,
            served=Model(
                id=given.served_name or source,
                runtime=engine if listed or not given.url else "adopted",
                context=context,
                quant=entry.quant if slot.task == "generate" else "",
                mtp=on_vllm and entry.speculation is not None,
                tools=tool_parser is not None,
                inputs=entry.inputs,
                variant_of=entry.variant_of,
            ),
            tool_parser=tool_parser,
            flags={flag: value for budget in reversed(budgets) for flag, value in budget.flags.items()},
            share=0 if given.url else (share or 0) if on_vllm else self._fixed_share(engine),
            measured=on_vllm and self.card.name in measured_on and not changed,
            image=image,
            given=given,
        )

    def _engine(self, task: Task, entry: ModelEntry) -> str:
        gpu = self.card.gpu != "none"
        fitting = (name for name, engine in self.data.engines.items() if task in engine.tasks and engine.gpu == gpu)
        return entry.engine or next(fitting)

    def _fixed_share(self, engine: str) -> float:
        return self.data.engines[engine].memory_gib / self.card.memory_gib if self.card.memory_gib else 0

    def _url(self, name: str, given: LaneSettings) -> str:
        if given.url is None:
            assert self.settings.lane_port
            return f"http://{LOOPBACK}:{self.settings.lane_port + list(self.data.slots).index(name)}"
        if split_url(given.url) is None:
            self.problems.append(f"lobes_lanes.{name}.url must be a plain URL, as in http://{LOOPBACK}:11434.")
        return given.url.rstrip("/").removesuffix("/v1")

    def _check_deployed(
        self, name: str, slot: Slot, given: LaneSettings, source: str, engine: str, context: int, share: float | None
    ) -> None:
        where, runs = f"lobes_lanes.{name}", self.data.engines[engine]
        if (name in self.card.cannot_run and source == slot.model) or (runs.gpu and self.card.gpu == "none"):
            switch = "Set lobes_audio: false" if slot.speech else "Choose another lobes_shape"
            self.problems.append(
                f"the card {self.card.name} cannot run {name} ({source}). "
                f"{switch}, or give {where} another model, a url, or enabled: false."
            )
            return
        if engine == "vllm" and not share:
            self.problems.append(f"{where} needs a gpu_memory_utilization, since its shape gives it none.")
        if not context and not slot.speech:
            self.problems.append(f"{where} needs a context, since neither its shape nor the model list gives one.")
        if runs.gpu and slot.speech and self.settings.runtime == "native":
            self.problems.append(f"{name} on a GPU needs the torch of the vLLM image. Set lobes_runtime: docker.")
        if given.served_name not in (None, source) and engine == "transformers":
            self.problems.append(f"{where}.served_name cannot be set: {engine} serves a model under its own id only.")
        if given.tool_parser and engine != "vllm":
            self.problems.append(f"{where}.tool_parser is a setting of vLLM, and this lane runs {engine}. Remove it.")
        if given.api_key:
            self.problems.append(f"{where}.api_key is for a server adopted by url. Did you mean lobes_api_key?")
        if source.startswith("-"):
            self.problems.append(f"{where}.model '{source}' is no model id. Flags go in {where}.args.")
        self.problems += [
            f"{where}.env '{variable}' is no name for an environment variable."
            for variable in given.env
            if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII)
        ]
        # The planner has to know these, to keep the budget and the catalog true.
        for word in given.args:
            if setting := _OWNED_FLAGS.get(word.partition("=")[0].replace("_", "-")):
                self.problems.append(f"{where}.args may not hold {word}. Set {setting.format(where)} instead.")

    def _check_ceiling(self, lanes: dict[str, LanePlan]) -> None:
        total = sum(lane.share for lane in lanes.values())
        if self.card.ceiling and round(total, 6) > self.card.ceiling:
            parts = " + ".join(f"{lane.name} {lane.share:.2f}" for lane in lanes.values() if lane.share)
            self.problems.append(
                f"the lanes take {total:.2f} of memory ({parts}), over the ceiling of {self.card.ceiling:.2f} for "
                f"the card {self.card.name}. Lower a gpu_memory_utilization in lobes_lanes, or switch a lane off."
            )


_OWNED_FLAGS = {
    "--served-model-name": "{}.served_name",
    "--max-model-len": "{}.context",
    "--gpu-memory-utilization": "{}.gpu_memory_utilization",
    "--tool-call-parser": "{}.tool_parser",
    "--port": "lobes_lane_port",
    "--host": "lobes_listen",
    "--api-key": "lobes_api_key",
}


def _first(*values: T | None) -> T | None:
    return next((value for value in values if value is not None), None)
