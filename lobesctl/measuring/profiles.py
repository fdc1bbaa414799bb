"""The profiles of `lobesctl benchmark`: which measurements stand side by side."""

from collections.abc import Mapping

from msgspec import Struct

from lobesctl.measuring.meter import Entry, Meter
from lobesctl.offered import Offered
from lobesctl.planner import Plan

TWINS = "qwen-nvfp4-vs-bf16"
PROFILES = {
    "cortex-only": ("cortex",),
    "cortex+senses": ("cortex", "senses"),
    "senses-direct": ("senses",),
    TWINS: ("cortex",),  # and its twin
}


class Comparison(Struct, frozen=True, kw_only=True):
    profile: str
    available: bool
    reason: str | None
    columns: dict[str, Entry]


def compare(profile: str, meter: Meter, roles: Mapping[str, Offered], plan: Plan | None) -> Comparison:
    columns, reasons = [roles[name] for name in PROFILES[profile]], []
    if profile == TWINS:
        if plan is None:
            reasons.append("Only the inventory tells which model is cortex's twin, so leave out --url.")
        elif twin := _twin(meter, roles, plan):
            columns.append(twin)
        else:
            reasons.append("No lane serves an unquantized twin of cortex. Declare one with variant_of in lobes_models.")
    measurements = [meter.measure(column) for column in columns]
    reasons += [each.reason for each in measurements if each.reason]
    return Comparison(
        profile=profile,
        available=not reasons,
        reason=" ".join(reasons) or None,
        columns={each.entry.role: each.entry for each in measurements},
    )


def _twin(meter: Meter, roles: Mapping[str, Offered], plan: Plan) -> Offered | None:
    host = plan.hosts[meter.gateway.name]
    lanes = dict(host.lanes)
    for role, route in host.catalog.routes.items():
        if route.proxy:
            lanes.setdefault(role, plan.hosts[route.peers[0].host].lanes[role])
    if (cortex := lanes.pop("cortex", None)) is None:
        return None
    twin = next((lane for lane in lanes.values() if lane.served.variant_of in (cortex.source, cortex.served.id)), None)
    return roles.get(twin.name) if twin else None
