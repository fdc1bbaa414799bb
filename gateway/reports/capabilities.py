"""The body of `GET /capabilities`, for the gateway and for the CLI."""

from collections.abc import Mapping

from msgspec import Struct

from contract.catalog import Catalog, Model, Role

NO_MODEL = Model(id="", runtime="", context=0, quant="", mtp=False, tools=False, inputs=())


class Capability(Struct, frozen=True, kw_only=True, omit_defaults=True):
    role: str
    model: str
    runtime: str
    endpoint: str
    path: str
    context: int
    quant: str
    mtp: bool
    tools: bool
    responsibilities: tuple[str, ...]
    forbidden_responsibilities: tuple[str, ...]
    ready: bool
    loaded: bool
    feasible: bool
    hosted_by: str | None = None
    proxied: bool = False
    reason: str | None = None  # why a role that is loaded or proxied is not ready


def capabilities(
    catalog: Catalog, endpoint: str, faults: Mapping[str, str | None] | None = None
) -> dict[str, Capability]:
    """Describe every role to a caller who dialled `endpoint`.

    `faults` holds, for each role that is loaded or proxied, why it is not ready, or None. Without it, as offline, a
    role is ready if it is loaded.
    """
    endpoint = (catalog.settings.public_url or endpoint).rstrip("/")
    faults = dict.fromkeys(catalog.lanes) if faults is None else faults
    return {name: _capability(catalog, name, endpoint, faults) for name in catalog.roles}


def _capability(catalog: Catalog, name: str, endpoint: str, faults: Mapping[str, str | None]) -> Capability:
    role, lane = catalog.roles[name], catalog.lanes.get(name)
    route = None if lane else catalog.routes.get(name)
    model = lane.model if lane else route.peers[0].model if route else _usual(catalog, role)
    proxied = route is not None and route.proxy
    return Capability(
        role=name,
        model=model.id,
        runtime=model.runtime,
        endpoint=endpoint if lane or proxied else "",
        path=role.path,
        context=model.context,
        quant=model.quant,
        mtp=model.mtp,
        tools=model.tools,
        responsibilities=role.responsibilities + (role.responsibilities_when_loaded if lane else ()),
        forbidden_responsibilities=role.forbidden_responsibilities,
        ready=name in faults and faults[name] is None,
        loaded=lane is not None,
        feasible=lane is not None or (route is None and name in catalog.switched_off),
        hosted_by=route.peers[0].origin if route else None,
        proxied=proxied,
        reason=faults.get(name),
    )


def _usual(catalog: Catalog, role: Role) -> Model:
    return role.default if catalog.shows(role.default.id) else NO_MODEL
