"""`lobesctl capabilities`, `endpoint` and `models`: what a client would find."""

import click
from msgspec import Struct

from contract.keys import Keys
from gateway.config.table import Table
from gateway.reports.capabilities import Capability
from gateway.reports.capabilities import capabilities as from_catalog
from lobesctl.asking import Audience, ask_all, asks_gateways, fail_if_any, refusal, say_heading, say_table
from lobesctl.errors import Failure, Refusal
from lobesctl.gateways import GatewayClient, Unanswered
from lobesctl.offered import complete, named
from lobesctl.output import notice, say, say_json
from lobesctl.planner import HostPlan

Roles = dict[str, Capability]


class Listed(Struct, frozen=True):
    id: str
    task: str
    loaded: bool
    default: bool


class ModelList(Struct, frozen=True):
    object: str
    default_model: str
    data: list[Listed]


@click.command()
@asks_gateways
@click.option("--all", "every_host", is_flag=True, help="With --json: every host's, keyed by its name.")
@click.option("--offline", is_flag=True, help="Answer from the inventory, and contact nothing.")
def capabilities(audience: Audience, as_json: bool, every_host: bool, offline: bool) -> None:
    """Show each role: its model, its place, its state."""
    if offline and audience.fleet is None:
        raise click.UsageError("--offline answers from the inventory, so leave out --url.")
    if as_json and not every_host:
        say_json(_of_one(audience, offline))
        return
    hosts = _of_all(audience, offline)
    if as_json:
        say_json(hosts)
        return
    for index, (name, roles) in enumerate(hosts.items()):
        url = audience.gateways[name].url
        say_heading(url if name == url else f"{name}  {url}", first=not index)
        _show(roles)


@click.command()
@click.argument("role", shell_complete=complete)
@asks_gateways
def endpoint(role: str, audience: Audience, as_json: bool) -> None:
    """Print the base URL to dial for a role or a lane."""
    gateway, entry = audience.first(lambda gateway: named(role, gateway))
    role = entry.name
    if not (url := entry.endpoint or entry.hosted_by):
        remedy = (
            f"It is switched off there: `lobesctl up {role}` says how to start it."
            if entry.feasible
            else "Give a host a lobes_shape that has it, and deploy."
        )
        raise Failure(f"neither {gateway.name} nor a peer of it serves {role}. {remedy}")
    if as_json:
        say_json({"role": role, "endpoint": url})
    else:
        say(url)


@click.command()
@asks_gateways
def models(audience: Audience, as_json: bool) -> None:
    """List the known models, and which are loaded."""
    lists, failures = ask_all(lambda gateway: gateway.get("/v1/models/supported", ModelList), audience.gateways)
    silent = all(isinstance(each, Unanswered) and each.fault == "unreachable" for each in failures.values())
    if audience.fleet and silent and not lists:
        _say_offline(refusal(failures.items()))
        lists, failures = {name: _known(audience.fleet.plan.hosts[name]) for name in failures}, {}
    if as_json:
        say_json(lists)
    elif lists:
        entries = [(name, entry) for name, listed in lists.items() for entry in listed.data]
        loaded_on: dict[tuple[str, str], list[str]] = {(entry.id, entry.task): [] for _, entry in entries}
        for name, entry in entries:
            loaded_on[entry.id, entry.task] += [name if audience.fleet else "yes"] if entry.loaded else []
        defaults = {entry.id for _, entry in entries if entry.default}
        rows = [(*model, ",".join(hosts) or None, model[0] in defaults or None) for model, hosts in loaded_on.items()]
        say_table(("model", "task", "loaded", "default"), rows)
    fail_if_any(failures)


def _of_one(audience: Audience, offline: bool) -> Roles:
    if not offline:
        try:
            return audience.first(GatewayClient.capabilities)[1]
        except Refusal as unanswered:
            if audience.fleet is None:
                raise
            _say_offline(unanswered)
    assert audience.fleet
    return _planned(audience.fleet.plan.hosts[next(iter(audience.candidates()))])


def _of_all(audience: Audience, offline: bool) -> dict[str, Roles]:
    live, failures = ask_all(GatewayClient.capabilities, {} if offline else audience.gateways)
    if audience.fleet is None:
        fail_if_any(failures)
        return live
    _say_offline(refusal(failures.items()))
    return {name: live.get(name) or _planned(audience.fleet.plan.hosts[name]) for name in audience.gateways}


def _planned(host: HostPlan) -> Roles:
    return from_catalog(host.catalog, host.origin)


def _known(host: HostPlan) -> ModelList:
    default = Table(host.catalog, Keys(), {}).default_id
    shown = (each for each in host.catalog.models if each.shown)
    data = [Listed(each.id, each.task, loaded=False, default=each.id == default) for each in shown]
    return ModelList("lobes.supported_models", default, data)


def _say_offline(unanswered: Refusal) -> None:
    for problem in unanswered.problems:
        notice(f"{problem} What follows for it is from the inventory.")


def _show(roles: Roles) -> None:
    rows = [(name, role.model or None, role.context or None, _loaded(role), role.ready) for name, role in roles.items()]
    say_table(("role", "model", "context", "loaded", "ready"), rows)
    places: dict[str, list[str]] = {}
    for name, role in roles.items():
        if role.hosted_by:
            places.setdefault(f"{'forwarded to' if role.proxied else 'ask'} {role.hosted_by}", []).append(name)
    for place, names in places.items():
        say(f"{', '.join(names)}: {place}")
    for name, role in roles.items():
        if role.reason:
            say(f"{name}: {role.reason}")


def _loaded(role: Capability) -> str | bool:
    if role.hosted_by:
        return "by-proxy" if role.proxied else "referral"
    return role.loaded or ("off" if role.feasible else False)
