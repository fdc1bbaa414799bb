"""Which lanes a host runs, and on which engines: its shape, fitted to its card, under the user's `lobes_lanes`."""

from msgspec.structs import replace

from contract.catalog import Model, Task
from lobesctl.errors import nearest
from lobesctl.planner.additions import spelled
from lobesctl.planner.engines import adapter_of, usual_engine
from lobesctl.planner.engines.plain import stated_flags
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.registry import Budget, Card, ModelEntry, Registry, Shape, Slot
from lobesctl.planner.settings import LaneSettings, Settings
from lobesctl.planner.sizes import first, size
from lobesctl.planner.sizing.derive import derive
from lobesctl.planner.sizing.facts import Facts

SAME_MEMORY = 0.9  # of a card's usual memory. With less, a measured share no longer holds what it held.


class LanePlanner:
    """Plans the lanes of one host. Whatever is wrong is added to `problems`."""

    def __init__(self, registry: Registry, settings: Settings, card: Card, shape: Shape, problems: list[str]) -> None:
        self.registry, self.settings, self.card, self.shape, self.problems = registry, settings, card, shape, problems

    def plan(self) -> tuple[dict[str, LanePlan], tuple[str, ...]]:
        """The lanes that run, in the order that they start, and the roles that are switched off."""
        given = self._given()
        lanes: dict[str, LanePlan] = {}
        switched_off: list[str] = []
        for name, slot in self.registry.slots.items():
            lane = given.pop(name, None)
            if self._runs(name, slot, lane):
                lanes[name] = self._lane(name, slot, lane or LaneSettings())
            elif name in self.shape.lanes and name in self.registry.roles and name not in self.card.cannot_run:
                switched_off.append(name)

        for name, lane in given.items():
            if not (lane.model or lane.url):
                remedy = f"{nearest(name, self.registry.slots)} A lane of your own needs a model or a url."
                self.problems.append(f"lobes_lanes names the unknown lane '{name}'. {remedy}")
            elif lane.enabled is not False:
                known = self.registry.models.get(lane.model or name) or self.registry.facts.get(lane.model or name)
                task = lane.task or (known.task if known else "generate")
                lanes[name] = self._lane(name, Slot(backend=name, task=task, model=name), lane)
        return lanes, tuple(switched_off)

    def _given(self) -> dict[str, LaneSettings]:
        """`lobes_lanes`, with each role under its own name."""
        names, given = self.registry.names, dict[str, LaneSettings]()
        for typed, lane in self.settings.lanes.items():
            name = names.get(typed.lower(), typed)
            if name in given:
                self.problems.append(f"lobes_lanes names {name} twice, once as '{typed}'. Keep one.")
            given[name] = lane
        return given

    def _runs(self, name: str, slot: Slot, lane: LaneSettings | None) -> bool:
        if lane and lane.enabled is False:
            return False
        if lane and (lane.url or name in self.registry.spare_lanes):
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
        budgets, measured = self._budgets(name)
        source = given.model or first(*(budget.model for budget in budgets)) or slot.model
        listed = self.registry.models.get(source)
        # Nothing is known of an unlisted model, so the gateway lets every kind of input through to it.
        entry = listed or ModelEntry(task=slot.task, quant="", inputs=("text", "image", "video", "audio"))
        engine_name, takes_flags = self._engine(name, slot.task, source, entry, given)
        engine = self.registry.engines[engine_name]
        adapter = adapter_of(engine)

        gpu = self.card.device == "gpu" and "gpu" in engine.runs_on and not given.url
        sizes = size(slot, given, entry, budgets, engine, self.card)
        image = given.image or adapter.image(self.settings, slot)
        program = self.settings.programs.get(engine_name)
        changes = (image, program, given.context, given.gpu_memory_utilization, given.adapters, given.engine)
        named, sizable = name not in self.registry.slots, not (given.url or slot.speech)
        follows_lock = sizable and (named or not listed or source in self.settings.models)
        lane = LanePlan(
            name=name,
            backend=slot.backend,
            task=slot.task,
            named=named,
            engine=engine_name,
            gpu=gpu,
            source=source,
            entry=entry,
            served=Model(
                id=given.served_name or source,
                runtime=engine_name if listed or not given.url else "adopted",
                context=sizes.context,
                quant=entry.quant if slot.task == "generate" else "",
                mtp=False,
                tools=False,
                inputs=entry.inputs,
                variant_of=entry.variant_of,
            ),
            flags={flag: value for each in reversed(budgets) for flag, value in each.flags.items() if takes_flags},
            share=sizes.share,
            measured=measured and sizes.budgeted and source == slot.model and not any(changes),
            guessed=sizes.guessed,
            image=image,
            program=program,
            given=given,
            gpus=given.gpus or (0,),
            follows_lock=follows_lock,
            facts=self._facts(source, follows_lock, named) if sizable else None,
            unified=self.card.unified or not gpu,
        )
        return adapter.describe(
            derive(replace(lane, told=stated_flags(lane)), adapter, self.card, self._own_budgets(name))
        )

    def _facts(self, source: str, follows_lock: bool, named: bool) -> Facts | None:
        """Shipped facts check a role's budget. They stand in for the lock only if they are whole."""
        shipped = self.registry.model_facts.get(source)
        if not follows_lock:
            return shipped
        return self.registry.facts.get(source) or (shipped if named and shipped and shipped.weights_bytes else None)

    def _own_budgets(self, name: str) -> list[Budget]:
        """Those of the user's own shape and card, which unlike shipped ones are meant for whatever model it names."""
        own_shape, own_card = self.shape.name in self.settings.shapes, self.card.name in self.settings.cards
        of_shape = [self.shape.cards.get(self.card.family, {}).get(name), self.shape.lanes.get(name)]
        return list(filter(None, [*of_shape * own_shape, *[self.card.lanes.get(name)] * own_card]))

    def _budgets(self, name: str) -> tuple[list[Budget], bool]:
        """What the shape and the card say of a lane, the weightiest first, and whether it was measured on this card."""
        of_card = self.card.lanes.get(name, Budget())
        of_shape = [
            self.shape.cards.get(self.card.family, {}).get(name, Budget()),
            self.shape.lanes.get(name, Budget()),
        ]
        measured_on = first(*(budget.measured_on for budget in of_shape), self.shape.measured_on) or ()
        # A card that has to choose the model also knows better than the shape what context it can hold.
        card_chooses = of_card.model and not any(budget.model for budget in of_shape)
        usual_memory = self.registry.cards.get(self.card.name, self.card).memory_gib or 0
        measured = self.card.name in measured_on and (self.card.memory_gib or 0) >= SAME_MEMORY * usual_memory
        return [of_card, *of_shape] if card_chooses else [*of_shape, of_card], measured

    def _engine(self, name: str, task: Task, source: str, entry: ModelEntry, given: LaneSettings) -> tuple[str, bool]:
        """The lane's engine, and whether the flags of the card and the shape are meant for it."""
        engines = self.registry.engines
        stated = given.engine and spelled(given.engine, engines)
        if given.engine and not stated:
            self.problems.append(
                f"lobes_lanes.{name}.engine '{given.engine}' is unknown. {nearest(given.engine, engines)}"
            )
        claims = (name for name, engine in engines.items() if not given.url and adapter_of(engine).claims(source))
        claimed, usual = next(claims, None), usual_engine(self.registry, task, self.card.device)
        chosen = stated or entry.engine or claimed or usual
        return chosen, chosen == usual or not (stated or claimed)
