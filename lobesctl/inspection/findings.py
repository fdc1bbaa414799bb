"""What `doctor` concludes from what it saw of one host."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from contract.release import GATEWAY, Manifest
from gateway.reports.status import TOKEN_ID_RISK, Backend, Status
from lobesctl.gateways import Unanswered
from lobesctl.inspection.releases import Kept, differences, rolled_back_at
from lobesctl.inspection.services import ServiceState
from lobesctl.planner import HostPlan
from lobesctl.planner.lanes import LanePlan

Level = Literal["ok", "warn", "fail"]

OUT_OF_MEMORY = re.compile(
    r"out of memory|MemoryError|cannot allocate memory|can't allocate memory"
    r"|No available memory for the cache blocks|is less than desired GPU memory|larger than the available KV cache",
    re.IGNORECASE,
)
# For each fault that a gateway sees in a link: doctor's name for it, and the remedy where the gateway gives none.
LINKS: dict[str | None, tuple[Level, str, str]] = {
    None: ("ok", "ok", ""),
    "unprobed": ("warn", "unprobed", "Ask again in a few seconds."),
    "unreachable": ("fail", "peer_off", "Switch it on; if it is on, check its lobes_origin and the tailnet."),
    "wrong_key": ("fail", "wrong_key", ""),
    "wrong_origin": ("fail", "wrong_origin", ""),
    "not_served": ("fail", "stale_catalog", ""),
    "other_model": ("warn", "stale_catalog", "Deploy both hosts."),
    "unhealthy": ("fail", "peer_unhealthy", "`lobesctl doctor -l {peer}` says why."),
}


class Finding(Struct, frozen=True):
    check: str
    level: Level
    code: str
    message: str  # ends with the remedy, unless all is well


def by_lane(states: Sequence[ServiceState], wanted: Manifest) -> dict[str, ServiceState]:
    """A gateway that was replaced drains beside its successor for a while, which is no drift."""
    digests = {service.digest for service in wanted.services}
    return {state.lane: state for state in sorted(states, key=lambda state: (state.running, state.digest in digests))}


def deploy_command(host: HostPlan) -> str:
    return f"`lobesctl deploy -l {host.name} --apply`"


def silent_gateway(host: HostPlan, failure: Unanswered, services: Mapping[str, ServiceState] | None) -> Finding:
    if failure.fault != "unreachable":
        return Finding("gateway", "fail", failure.fault, str(failure))
    if services is None:
        return Finding("gateway", "fail", "unreachable", f"{failure.what} Mend the host first.")
    if GATEWAY in services and services[GATEWAY].running:
        remedy = "It runs, so check lobes_origin, lobes_listen, the firewall, and that this machine is on the tailnet."
        return Finding("gateway", "fail", "wrong_origin", f"{failure.what} {remedy}")
    return Finding("gateway", "fail", "not_running", f"It is not running. {deploy_command(host)} starts it.")


def drift(
    host: HostPlan, wanted: Manifest, status: Status | None, services: Mapping[str, ServiceState] | None
) -> Iterator[Finding]:
    remedy = f"{deploy_command(host)} brings it up to date."
    digests = {service.lane: service.digest for service in wanted.services}
    differing = [lane for lane, service in (services or {}).items() if service.digest != digests.get(lane)]
    stale = status is not None and status.config.files.get("catalog.json") != wanted.catalog_sha256
    if status and status.config.error:
        message = f"The gateway refused its last change ({status.config.error}), and serves the one before. {remedy}"
        yield Finding("drift", "fail", "config_refused", message)
    if stale:
        yield Finding("drift", "fail", "stale_catalog", f"The gateway's catalog is not the inventory's. {remedy}")
    if differing:
        message = f"What runs for {', '.join(differing)} is not what the inventory and this lobes describe. {remedy}"
        yield Finding("drift", "fail", "stale_service", message)
    if status and not (status.config.error or stale or differing):
        yield Finding("drift", "ok", "ok", "none")


def explained(drifted: list[Finding], host: HostPlan, wanted: Manifest, kept: Sequence[Kept]) -> list[Finding]:
    """With what runs, beside what the inventory says. After a rollback, to differ is what the owner asked for."""
    if not kept or kept[0].id == wanted.id:
        return drifted
    differs = "; ".join(differences(kept[0], host.catalog, {each.lane: each.digest for each in wanted.services}))
    would = f"A deploy would undo that ({differs})." if differs else "A deploy would undo that."
    if at := rolled_back_at(kept, wanted.id):
        message = f"It was rolled back at {at}. {would} Edit the inventory to match."
        stale = ("stale_catalog", "stale_service")
        return [*(each for each in drifted if each.code not in stale), Finding("drift", "warn", "rolled_back", message)]
    *others, last = drifted
    return [*others, replace(last, message=f"{last.message} That changes: {differs}.")] if differs else drifted


def resting(answers: bool) -> Finding:
    if answers:
        return Finding("host", "warn", "maintenance", "In maintenance, but it still answers. A deploy stops it.")
    return Finding("host", "ok", "maintenance", "In maintenance.")


def pressure(status: Status) -> Iterator[Finding]:
    if status.pressure.shed:
        load = f"swap {status.pressure.swap_used_percent:g}%, iowait {status.pressure.iowait_percent:g}%"
        remedy = "Free memory, or raise swap_threshold or iowait_threshold in lobes_gateway."
        yield Finding("pressure", "warn", "pressure", f"Generate lanes answer 429 ({load}). {remedy}")


def token_ids(status: Status) -> Iterator[Finding]:
    if keys := ", ".join(status.token_id_keys):
        message = f"These keys have sent token ids to be embedded: {keys}. {TOKEN_ID_RISK}"
        yield Finding("clients", "warn", "token_ids", message)


def links(status: Status) -> Iterator[Finding]:
    """One finding for each peer and fault, since a peer that is off fails all its roles alike."""
    grouped: dict[tuple[str, str | None], dict[str, str | None]] = {}
    for link in status.peers:
        if link.proxied:
            grouped.setdefault((link.host, link.fault), {})[link.role] = link.reason
    for (peer, fault), reasons in grouped.items():
        level, code, remedy = LINKS[fault]
        said = [*dict.fromkeys(filter(None, reasons.values())), remedy.format(peer=peer)]
        link_name = f"{', '.join(reasons)} from {peer}"
        yield Finding("link", level, code, f"{link_name}: {' '.join(said).strip()}" if fault else link_name)


def lanes(
    host: HostPlan,
    status: Status | None,
    services: Mapping[str, ServiceState] | None,
    log: Callable[[str], Sequence[str]],
) -> Iterator[Finding]:
    """`status` and `services` are None where the gateway, or the host's runtime, did not answer."""
    backends = {backend.lane: backend for backend in status.backends} if status else {}
    healthy = [name for name in host.lanes if name in backends and backends[name].ready]
    if healthy:
        yield Finding("lanes", "ok", "ok", ", ".join(healthy))
    for name, lane in host.lanes.items():
        backend, service = backends.get(name), (services or {}).get(name)
        if backend and name in healthy:
            yield from _misgivings(host, backend)
        elif backend or (service and not service.running):
            yield Finding(name, *_lane(host, lane, backend, service, services is not None, log))


def _misgivings(host: HostPlan, backend: Backend) -> Iterator[Finding]:
    name = backend.lane
    if backend.reason and backend.health == "ok":
        yield Finding(name, "warn", "in_doubt", f"{backend.reason} Ask again in a minute.")
    if backend.restarts:
        now = "answers" if backend.health == "ok" else f"is {backend.health}"
        message = f"It {now}, after {_restarts(backend)}. `lobesctl logs {name} -l {host.name}` may say why."
        yield Finding(name, "warn", "restarted", message)


def _restarts(backend: Backend) -> str:
    return "1 restart" if backend.restarts == 1 else f"{backend.restarts} restarts"


def _lane(
    host: HostPlan,
    lane: LanePlan,
    backend: Backend | None,
    service: ServiceState | None,
    services_known: bool,
    log: Callable[[str], Sequence[str]],
) -> tuple[Level, str, str]:
    health, reason = (backend.health, backend.reason) if backend else (None, None)
    name, deploy = lane.name, deploy_command(host)
    see_log = f"`lobesctl logs {name} -l {host.name}`"
    if health == "stopped":
        return "warn", "stopped", f"It was stopped on purpose. `lobesctl up {name} -l {host.name} --apply` starts it."
    if health == "failing" and reason:
        return "fail", "failing", reason
    if lane.adopted:
        remedy = f"Start it, or mend lobes_lanes.{name}.url."
        return "fail", "adopted_down", f"{lane.url}: {reason or 'It does not answer.'} {remedy}"
    if health == "crashed" or (service and (service.restarts or not service.running)):
        if (service and service.killed_for_memory) or (services_known and any(map(OUT_OF_MEMORY.search, log(name)))):
            budgets = f"Lower lobes_lanes.{name}.context or another lane's budget, or stop what else takes memory"
            return "fail", "out_of_memory", f"It ran out of memory. {budgets}, then {deploy}."
        if service and not service.running:
            return "fail", "crashed", f"It has {service.state}. {see_log} says why, and {deploy} starts it again."
    if health == "crashed":
        return "fail", "crashed", f"{reason} If it does not come back by itself, {deploy} starts it."
    if backend and health == "verifying" and backend.restarts:
        return "warn", "restarted", f"{reason} It has had {_restarts(backend)}. {see_log} shows how far it is."
    if health in ("draining", "verifying"):
        return "warn", "mid_deploy", f"It is {health}. If no deploy is running, {deploy} finishes the last one."
    if services_known and service is None:
        return "fail", "not_running", f"It is not running. After a reboot, lanes start in turn; else run {deploy}."
    if health == "loading":
        return "warn", "loading", f"It is still loading, which can take 7 minutes. {see_log} shows how far it is."
    return "fail", "lane_down", f"{reason or f'It does not answer. {see_log} may say why.'} {deploy} replaces it."
