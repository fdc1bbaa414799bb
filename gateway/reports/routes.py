"""The routes that the gateway answers itself."""

import time
from collections.abc import Callable, Iterator
from datetime import date

from aiohttp import web
from msgspec import Struct
from prometheus_client import generate_latest

from contract.catalog import Model, Task
from gateway import __version__
from gateway.config.folder import Config
from gateway.config.table import Destination
from gateway.errors import ApiError, bad_request
from gateway.reports.capabilities import capabilities as build_capabilities
from gateway.reports.gauges import Gauges
from gateway.reports.status import Backend, Busy, ConfigState, PeerLink, Status, visible
from gateway.server.access import dialled, is_admitted
from gateway.server.call import Call, json_reply
from gateway.server.shared import Gateway
from gateway.upstream.health import LaneHealth, LinkHealth, Monitor, Verdict
from gateway.upstream.peers import PROBE_HEADER
from gateway.usage.database import Unusable
from gateway.usage.rows import Report

MAX_REASONS = 3  # of a role's replicas
REFERRAL: Verdict = ("unprobed", "A referral: this gateway holds no key for it, and does not probe it.")


class Listed(Struct, frozen=True, kw_only=True):
    id: str
    object: str = "model"
    created: int
    owned_by: str = "lobes"
    max_model_len: int | None  # None where only the engine knows it
    root: str
    task: Task
    tools: bool
    inputs: tuple[str, ...]


async def health(call: Call) -> web.Response:
    return json_reply({"status": "ok", "version": __version__})


async def usage(call: Call) -> web.Response:
    given, ledger = call.request.query.get("since"), call.gateway.ledger
    try:
        rows = await ledger.rows(date.fromisoformat(given).isoformat() if given else "")
    except ValueError:
        raise bad_request("`since` must be a day, as in 2027-01-31.") from None
    except Unusable as fault:
        message = f"The usage of {call.config.catalog.host} cannot be read: {fault}. See `lobesctl logs gateway`."
        raise ApiError(503, "usage_unavailable", message, {"Retry-After": "5"}) from None
    return json_reply(Report(data=[row for row in rows if call.caller.sees_all or row.key == call.key]))


async def metrics(call: Call) -> web.Response:
    if call.caller.limits and not call.caller.limits.metrics_only:
        raise ApiError(403, "route_not_allowed", "The metrics tell of every key. GET /usage tells of this one.")
    gauges = Gauges(await status_of(call, lambda lane: True))
    body = generate_latest(call.gateway.metrics) + generate_latest(gauges)
    return web.Response(body=body, content_type="text/plain; version=0.0.4", charset="utf-8")


async def capabilities(call: Call) -> web.Response:
    table, trusted = call.config.table, is_admitted(call.request, call.config)
    roles = (table.destinations[name] for name in table.catalog.roles)
    faults = {role.name: _why_not_ready(call, role, trusted=trusted) for role in roles if role.served}
    return json_reply(build_capabilities(table.catalog, dialled(call.request, table.catalog), faults))


async def models(call: Call) -> web.Response:
    return json_reply({"object": "list", "data": list(_listing(call, call.config.settings.list_models).values())})


async def model(call: Call) -> web.Response:
    name = call.request.path.removeprefix("/v1/models/")
    if entry := (_listing(call, "chat") | _listing(call, "all")).get(name):
        return json_reply(entry)
    raise ApiError(
        404, "model_not_found", f"No model {name[:200]!r} is ready here. GET /v1/models lists those that are."
    )


async def supported(call: Call) -> web.Response:
    table = call.config.table
    loaded = {destination.model.id for destination in table.destinations.values() if _ready_here(call, destination)}
    own = {each.model.id for name, each in table.destinations.items() if each.served and call.caller.may_use(name)}
    default = table.default_id
    data = [
        {"id": known.id, "task": known.task, "loaded": known.id in loaded, "default": known.id == default}
        for known in table.catalog.models
        if known.shown and (call.caller.lanes is None or known.id in own)
    ]
    return json_reply({"object": "lobes.supported_models", "default_model": default, "data": data})


async def status(call: Call) -> web.Response:
    return json_reply(await status_of(call, call.caller.may_use))


async def status_of(call: Call, shown: Callable[[str], bool]) -> Status:
    gateway = call.gateway
    in_flight = await gateway.in_flight()
    config = gateway.folder.config  # the one that the monitor follows, even if it changed during that wait
    backends = visible(_backends(config, gateway, in_flight), shown)
    links = () if PROBE_HEADER in call.request.headers else _links(config, gateway.monitor)
    running = sum(backend.metrics.running if backend.metrics else backend.in_flight for backend in backends)
    return Status(
        host=config.catalog.host,
        instance=gateway.name,
        default_model=config.table.default_id,
        busy=Busy(running=running, waiting=sum(each.metrics.waiting for each in backends if each.metrics)),
        backends=backends,
        peers=tuple(link for link in links if shown(link.role)),
        pressure=gateway.monitor.pressure(config.settings),
        config=ConfigState(files=config.digests, error=gateway.folder.error),
        memory=gateway.monitor.memory,
        token_id_keys=tuple(
            sorted(gateway.token_id_keys & {call.key} if call.caller.limits else gateway.token_id_keys)
        ),
    )


def _ready_here(call: Call, destination: Destination) -> bool:
    return destination.local is not None and call.gateway.monitor.of(destination.local).ready


def _ready_models(call: Call, destination: Destination) -> Iterator[Model]:
    if _ready_here(call, destination):
        yield destination.model
    else:
        yield from (replica.model for replica in destination.replicas if call.gateway.monitor.of(replica).ready)


def _why_not_ready(call: Call, destination: Destination, *, trusted: bool) -> str | None:
    """The reasons of `/status`. They may quote an engine, so a caller without the key gets only the states."""
    if any(_ready_models(call, destination)):
        return None
    monitor, name = call.gateway.monitor, destination.name
    faults: list[tuple[str | None, str | None]] = []
    if destination.local:
        lane = monitor.lane(destination.local)
        faults.append((lane.health, lane.reason(name)))
    faults += [monitor.link(each).fault(name, each.host or "") for each in destination.replicas[:MAX_REASONS]]
    if trusted:
        return " ".join(filter(None, (reason for _, reason in faults)))
    states = " or ".join(dict.fromkeys(filter(None, (state for state, _ in faults))))
    return f"Its state is {states}. Ask with the key to learn why."


def _listing(call: Call, style: str) -> dict[str, Listed]:
    table = call.config.table
    tasks = ("generate",) if style == "chat" else ("generate", "embed", "rerank")
    usable = (each for each in table.destinations.values() if each.task in tasks and call.caller.may_use(each.name))
    ready = {each.name: [*_ready_models(call, each)] for each in usable}
    names = {name: name for name in ready}
    if style == "chat":
        names |= {alias: table.aliases[alias.lower()] for alias in table.catalog.settings.aliases}
    named = [(served.id, lane, served) for lane in ready for served in ready[lane] if style != "chat"]
    named += [(name, lane, ready[lane][0]) for name, lane in names.items() if ready.get(lane)]
    return {
        name: Listed(
            id=name,
            created=call.gateway.started,
            max_model_len=served.context or None,
            root=served.id,
            task=table.destinations[lane].task,
            tools=served.tools,
            inputs=served.inputs,
        )
        for name, lane, served in named
    }


def _backends(config: Config, gateway: Gateway, in_flight: dict[str, int]) -> Iterator[Backend]:
    monitor, now = gateway.monitor, time.monotonic()
    for name, lane in config.catalog.lanes.items():
        target = config.table.local(name)
        known = monitor.lane(target) if target else LaneHealth(mark="stopped")
        used_at = now if lane.on_demand and in_flight.get(name) else monitor.used_at.get(name)
        yield Backend(
            name=lane.backend,
            lane=name,
            task=lane.task,
            served_name=lane.model.id,
            health=known.health,
            mark=known.mark,
            in_flight=in_flight.get(name, 0),
            metrics=known.metrics,
            runtime=lane.model.runtime,
            context=lane.model.context,
            adapters=tuple(lane.adapters),
            reason=known.reason(name),
            restarts=known.trouble.restarts,
            doubted=known.answers and known.watch.avoided,
            shed=target is not None and target.sheds and monitor.sheds(config.settings),
            on_demand=lane.on_demand is not None,
            crowded=known.crowded,
            waiting=gateway.wants.of(name).waiters,
            tokens_per_second=known.tokens_per_second if known.metrics and lane.task == "generate" else None,
            idle_seconds=used_at and round(now - used_at, 3),
        )


def _links(config: Config, monitor: Monitor) -> Iterator[PeerLink]:
    for name, route in config.catalog.routes.items():
        replicas = config.table.destinations[name].replicas
        for index, peer in enumerate(route.peers):
            known = monitor.link(replicas[index]) if route.proxy else LinkHealth(probed=REFERRAL)
            fault, reason = known.fault(name, peer.host)
            yield PeerLink(
                role=name,
                host=peer.host,
                origin=peer.origin,
                proxied=route.proxy,
                ready=known.ready,
                fault=fault,
                reason=reason,
                task=route.task,
                in_flight=known.in_flight,
                shed=known.shed,
            )
