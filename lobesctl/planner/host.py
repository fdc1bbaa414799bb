"""All that can be planned for a host without looking at the others."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from lobesctl.errors import nearest
from lobesctl.planner.additions import extended, spelled
from lobesctl.planner.data import Card, Data, Shape
from lobesctl.planner.lanes import LanePlan, LanePlanner
from lobesctl.planner.network import is_loopback, with_network
from lobesctl.planner.settings import Settings, read_settings

T = TypeVar("T")


class Host(Struct, frozen=True, kw_only=True):
    name: str
    local: bool  # Ansible reaches it without SSH
    settings: Settings
    data: Data
    card: Card
    shape: Shape
    lanes: dict[str, LanePlan]
    switched_off: tuple[str, ...]

    @property
    def origin(self) -> str:
        return self.settings.origin or ""

    @property
    def generates_key(self) -> bool:
        settings = self.settings
        exposed = settings.tunnel or settings.client_keys or not all(map(is_loopback, settings.listen))
        return settings.auth and settings.api_key is None and bool(exposed)


def plan_host(name: str, variables: Mapping[str, Any], alone: bool, problems: list[str]) -> Host | None:
    """None if the card or the shape is unknown, since no lane can be judged then."""
    local = str(variables.get("ansible_connection", "")).rpartition(".")[2] == "local"
    settings = with_network(name, read_settings(variables, problems), alone and local, problems)
    _check_settings(settings, problems)
    data = extended(settings, problems)

    if settings.card is None:
        problems.append(f"lobes_card is missing. Set it to one of: {', '.join(data.cards)}.")
    card = _choose("lobes_card", settings.card, data.cards, problems)
    shape = _choose("lobes_shape", settings.shape or (card.shape if card else None), data.shapes, problems)
    if card is None or shape is None:
        return None

    drop_caches = card.unified if settings.drop_caches is None else settings.drop_caches
    settings = replace(settings, card=card.name, shape=shape.name, drop_caches=drop_caches)
    if not settings.auth:
        settings = replace(settings, api_key=None, client_keys={})
    lanes, off = LanePlanner(data, settings, card, shape, problems).plan()
    return Host(
        name=name, local=local, settings=settings, data=data, card=card, shape=shape, lanes=lanes, switched_off=off
    )


def _choose(variable: str, name: str | None, known: Mapping[str, T], problems: list[str]) -> T | None:
    if name is None:
        return None
    if found := spelled(name, known) or spelled(name.replace("_", "-"), known):
        return known[found]
    problems.append(f"{variable} '{name}' is unknown. {nearest(name.lower(), known)}")
    return None


def _check_settings(settings: Settings, problems: list[str]) -> None:
    if settings.tunnel and not settings.auth:
        problems.append("lobes_auth: false would open the tunnel to the whole internet. Remove it, or the tunnel.")
    if settings.hf_token and not re.fullmatch(r"[\w.-]+", settings.hf_token):
        problems.append("lobes_hf_token has characters that no Hugging Face token has. Copy it again.")
    folders = {"dir": settings.dir, "hf_cache": settings.hf_cache, "wheelhouse": settings.wheelhouse}
    for variable, folder in folders.items():
        if folder and not (folder.startswith(("/", "~/")) and folder.strip("~/.")):
            problems.append(f"lobes_{variable} '{folder}' must be a folder of its own that starts with / or ~/.")
