"""The profiles of `lobesctl benchmark`: which measurements stand side by side."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from gateway.reports.capabilities import Capability
from lobesctl.measuring.meter import Entry, Meter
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


def compare(profile: str, meter: Meter, roles: Mapping[str, Capability], plan: Plan | None) -> Comparison:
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


def _twin(meter: Meter, roles: Mapping[str, Capability], plan: Plan) -> Capability | None:
    host = plan.hosts[meter.gateway.name]
    lanes = dict(host.lanes)
    for role, route in host.catalog.routes.items():
        if route.proxy:
            lanes.setdefault(role, plan.hosts[route.peers[0].host].lanes[role])
    if (cortex := lanes.pop("cortex", None)) is None:
        return None
    twin = next((lane for lane in lanes.values() if lane.served.variant_of in (cortex.source, cortex.served.id)), None)
    if twin is None or twin.name in roles:
        return roles[twin.name] if twin else None
    # A lane without a role has no entry in /capabilities, so it gets one like cortex's.
    health = {backend.lane: backend.health for backend in meter.gateway.status().backends}.get(twin.name)
    return replace(
        roles["cortex"],
        role=twin.name,
        model=twin.served.id,
        runtime=twin.served.runtime,
        context=twin.served.context,
        ready=health == "ok",
        loaded=health not in (None, "stopped"),
        feasible=health is not None,
        hosted_by=None,
        proxied=False,
    )
