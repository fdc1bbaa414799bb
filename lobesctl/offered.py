"""All that one gateway answers to. `/capabilities` has only the roles, so the rest is read from `/status`."""

from collections.abc import Iterator, Mapping

import click
from msgspec import Struct

from contract.catalog import Task
from gateway.reports.capabilities import Capability
from gateway.reports.status import PeerLink, Status
from lobesctl.errors import nearest
from lobesctl.gateways import GatewayClient, Unanswered
from lobesctl.planner.additions import spelled
from lobesctl.planner.registry import shipped


class Offered(Struct, frozen=True, kw_only=True):
    """A role, lane or adapter. What a gateway does not tell of a peer's lane is empty, or 0."""

    name: str
    task: Task
    model: str = ""
    runtime: str = ""
    context: int = 0
    endpoint: str = ""
    ready: bool
    loaded: bool = False
    feasible: bool = False
    hosted_by: str | None = None
    proxied: bool = False


class _Listed(Struct, frozen=True):
    id: str
    root: str = ""
    max_model_len: int | None = None


class _Listing(Struct, frozen=True):
    data: list[_Listed]


def offered(gateway: GatewayClient) -> dict[str, Offered]:
    """The roles, this host's other lanes and adapters, then those of its peers. It needs the key."""
    status, roles = gateway.status(), gateway.capabilities()
    found = {name: _role(role) for name, role in roles.items()}
    for each in _others(gateway, status):
        found.setdefault(each.name, each)
    return found


def named(typed: str, gateway: GatewayClient) -> Offered:
    """One of them. A role needs no key."""
    roles = gateway.capabilities()
    if role := roles.get(shipped().names.get(typed.lower(), "")):
        return _role(role)
    try:
        return choose(typed, offered(gateway))
    except Unanswered as failure:
        if failure.fault != "wrong_key":
            raise
        unknown = f"'{typed}' is no role. {nearest(typed.lower(), roles)}"
        raise click.UsageError(f"{unknown} Other lanes cannot be listed: {failure}") from None


def choose(typed: str, known: Mapping[str, Offered]) -> Offered:
    """By any of its names, in any letter case."""
    if name := spelled(shipped().names.get(typed.lower(), typed), known):
        return known[name]
    raise click.UsageError(f"'{typed}' is no role or lane of this mesh. {nearest(typed.lower(), known)}")


def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [role for role in shipped().roles if role.startswith(typed)]


def _role(role: Capability) -> Offered:
    slot = shipped().roles.get(role.role)
    shared = {field: getattr(role, field) for field in Offered.__struct_fields__ if field not in ("name", "task")}
    return Offered(name=role.role, task=slot.task if slot else "generate", **shared)


def _others(gateway: GatewayClient, status: Status) -> Iterator[Offered]:
    for backend in status.backends:
        loaded = backend.health != "stopped"
        for name in (backend.lane, *backend.adapters):
            yield Offered(
                name=name,
                task=backend.task,
                model=backend.served_name if name == backend.lane else name,
                runtime=backend.runtime,
                context=backend.context,
                endpoint=gateway.url if loaded else "",
                ready=backend.ready,
                loaded=loaded,
                feasible=True,
            )
    links = [link for link in status.peers if link.role not in shipped().roles]
    listed = {model.id: model for model in gateway.get("/v1/models", _Listing).data} if links else {}
    for link in sorted(links, key=lambda link: not link.ready):
        yield _of_peer(link, listed.get(link.role) or _Listed(link.role), gateway)


def _of_peer(link: PeerLink, model: _Listed, gateway: GatewayClient) -> Offered:
    return Offered(
        name=link.role,
        task=link.task or "generate",
        model=model.root,
        context=model.max_model_len or 0,
        endpoint=gateway.url if link.proxied else "",
        ready=link.ready,
        hosted_by=link.origin,
        proxied=link.proxied,
    )
