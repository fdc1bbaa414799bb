"""All that can be planned for a host without looking at the others."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from lobesctl.errors import nearest
from lobesctl.planner.additions import extended, spelled
from lobesctl.planner.assign import LanePlanner
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.network import is_loopback, with_network
from lobesctl.planner.objections import objections
from lobesctl.planner.ports import first_lane_port, spare_ports, with_urls
from lobesctl.planner.registry import Card, Registry, Shape
from lobesctl.planner.settings import Settings, read_settings
from lobesctl.planner.sizing.fitting import fitted

T = TypeVar("T")

RAM_CEILING = 0.8  # the system lives in the same memory


class Host(Struct, frozen=True, kw_only=True):
    name: str
    local: bool  # Ansible reaches it without SSH
    settings: Settings
    registry: Registry  # with the host's own models, cards and shapes
    card: Card
    shape: Shape
    lanes: dict[str, LanePlan]
    switched_off: tuple[str, ...]

    @property
    def origin(self) -> str:
        return self.settings.origin or ""

    @property
    def offered(self) -> dict[str, LanePlan]:
        """The lanes that take requests, which the workers of other hosts' lanes do not."""
        return {name: lane for name, lane in self.lanes.items() if not lane.head}

    @property
    def spare_ports(self) -> tuple[int, ...]:
        return spare_ports(self.settings, self.lanes)

    @property
    def generates_key(self) -> bool:
        settings = self.settings
        exposed = settings.tunnel or settings.client_keys or not all(map(is_loopback, settings.listen))
        return settings.auth and settings.api_key is None and bool(exposed)


def plan_host(
    name: str,
    variables: Mapping[str, Any],
    registry: Registry,
    alone: bool,
    problems: list[str],
    workers: Sequence[LanePlan] = (),
) -> Host | None:
    """None if the card or the shape is unknown, since no lane can be judged then."""
    local = str(variables.get("ansible_connection", "")).rpartition(".")[2] == "local"
    settings = with_network(name, read_settings(variables, registry.defaults, problems), alone and local, problems)
    _check_settings(settings, problems)
    settings = replace(settings, lane_port=first_lane_port(settings), programs=_programs(settings, registry, problems))
    registry = extended(registry, settings, problems)

    if settings.card is None:
        problems.append(f"lobes_card is missing. Set it to one of: {', '.join(registry.cards)}.")
    card = _choose("lobes_card", settings.card, registry.cards, problems)
    shape = _choose("lobes_shape", settings.shape or (card.shape if card else None), registry.shapes, problems)
    if card is None or shape is None:
        return None

    card = with_memory(card, settings.memory_gib)
    drop_caches = card.unified if settings.drop_caches is None else settings.drop_caches
    settings = replace(settings, card=card.name, shape=shape.name, drop_caches=drop_caches)
    if not settings.auth:
        settings = replace(settings, api_key=None, client_keys={})
    lanes, off = LanePlanner(registry, settings, card, shape, problems).plan()
    lanes = fitted(lanes | {worker.name: worker for worker in workers}, registry, card)
    problems += objections(lanes, registry, settings, card)
    lanes = with_urls(lanes, registry, settings, problems)
    return Host(
        name=name,
        local=local,
        settings=settings,
        registry=registry,
        card=card,
        shape=shape,
        lanes=lanes,
        switched_off=off,
    )


def _choose(variable: str, name: str | None, known: Mapping[str, T], problems: list[str]) -> T | None:
    if name is None:
        return None
    if found := spelled(name, known) or spelled(name.replace("_", "-"), known):
        return known[found]
    problems.append(f"{variable} '{name}' is unknown. {nearest(name.lower(), known)}")
    return None


def with_memory(card: Card, memory_gib: float | None) -> Card:
    if memory_gib is None:
        return card
    ceiling = card.ceiling or (RAM_CEILING if card.device == "cpu" else None)
    return replace(card, memory_gib=memory_gib, ceiling=ceiling)


def _programs(settings: Settings, registry: Registry, problems: list[str]) -> dict[str, str]:
    """`lobes_programs`, with each engine under its own name."""
    if settings.programs and settings.runtime != "native":
        problems.append("lobes_programs is for lobes_runtime: native. Under docker, give the lane an image.")
        return {}
    separate = {name: engine for name, engine in registry.engines.items() if not engine.sidecar}
    programs = {}
    for typed, program in settings.programs.items():
        if (name := spelled(typed, separate)) is None:
            problems.append(
                f"lobes_programs names '{typed}', which is no engine to install. {nearest(typed, separate)}"
            )
        elif not re.fullmatch(r"/[^=]+|\w[\w.+-]*", program):  # `env` would take a word with = for a variable
            problems.append(f"lobes_programs.{name} must be a name on PATH, or a path that starts with / and has no =.")
        else:
            programs[name] = program
    return programs


def _check_settings(settings: Settings, problems: list[str]) -> None:
    if settings.tunnel and not settings.auth:
        problems.append("lobes_auth: false would open the tunnel to the whole internet. Remove it, or the tunnel.")
    if settings.hf_token and not re.fullmatch(r"[\w.-]+", settings.hf_token):
        problems.append("lobes_hf_token has characters that no Hugging Face token has. Copy it again.")
    for variable, words in (("pip_args", settings.pip_args), ("tailscale_args", settings.tailscale_args)):
        for joined in filter(None, (re.match(r"(--[\w-]+)\s", word) for word in words)):
            problems.append(f"lobes_{variable} has {joined[1]} and its value in one item. Make them two items.")
    folders = {"dir": settings.dir, "hf_cache": settings.hf_cache, "wheelhouse": settings.wheelhouse}
    for variable, folder in folders.items():
        if folder and not (folder.startswith(("/", "~/")) and folder.strip("~/.")):
            problems.append(f"lobes_{variable} '{folder}' must be a folder of its own that starts with / or ~/.")
