"""Probing a peer: one `/status` tells of all its lanes."""

import time
from typing import Literal

import msgspec
from msgspec import Struct

from gateway.config.table import Target
from gateway.reports.status import WAKEABLE
from gateway.telemetry import log
from gateway.upstream.client import FAULTS, Client, describe
from gateway.upstream.health import Monitor, Verdict

PROBE_HEADER = "X-Lobes-Probe"  # asks /status to leave out `peers`, which grows with the mesh


class PeerLane(Struct, frozen=True):
    name: str
    served_name: str
    health: str
    in_flight: int = 0
    adapters: tuple[str, ...] = ()
    reason: str | None = None
    doubted: bool | None = None  # None from a gateway of an earlier release, which does not watch for hangs
    shed: bool = False
    on_demand: bool = False
    crowded: bool = False


class PeerStatus(Struct, frozen=True):
    """Only what a probe needs of `/status`, so that the hosts of a mesh may run different versions."""

    object: Literal["lobes.fleet_status"]
    host: str
    backends: tuple[PeerLane, ...]


async def probe_peer(client: Client, monitor: Monitor, links: list[Target], seconds: float) -> None:
    status = await _status(client, links[0], seconds)
    backends = status.backends if isinstance(status, PeerStatus) else ()
    lanes = {name.lower(): lane for lane in backends for name in (lane.name, *lane.adapters)}
    for link in links:
        known, lane = monitor.link(link), lanes.get(link.backend.lower())
        if isinstance(status, PeerStatus):
            known.listed, verdict = lane is not None, _judge(link, lane)
        else:
            verdict = status
        fault, before = verdict[0], known.probed[0]
        if fault != before and (fault or before != "unprobed"):
            log(f"{link.name} on {link.host}: {verdict[1] or 'ready.'}")
        known.probed, known.missed = verdict, False
        known.up = fault in (None, "other_model") and lane is not None and lane.health == "ok"
        known.on_demand, known.crowded = (lane.on_demand, lane.crowded) if lane else (False, False)
        known.health, known.in_flight, known.shed = (
            (lane.health, lane.in_flight, lane.shed) if lane else (None, 0, False)
        )
        known.others = max(known.in_flight - monitor.in_flight[link.host, link.lane], 0)
        known.doubted = lane is not None and bool(lane.doubted)
        if lane and lane.doubted is not None:
            known.watch.worked(time.monotonic())  # the peer sees the engine's counters, so silence is for it to judge


async def _status(client: Client, peer: Target, seconds: float) -> PeerStatus | Verdict:
    try:
        code, body = await client.get(peer.url + "/status", peer.headers | {PROBE_HEADER: "true"}, seconds)
    except FAULTS as fault:
        return "unreachable", f"{peer.host} cannot be reached: {describe(fault)}."
    if code == 401:
        return "wrong_key", f"{peer.host} refuses this host's key for it. Deploy both hosts."
    if code >= 500:
        return "unreachable", f"{peer.host} answers {code}."
    try:
        status = msgspec.json.decode(body, type=PeerStatus)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return "wrong_origin", f"{peer.url} is not a lobes gateway. Check the lobes_origin of {peer.host}."
    if status.host != peer.host:
        return "wrong_origin", f"{peer.url} is {status.host[:100]!r}. Check the lobes_origin of {peer.host}."
    return status


def _judge(link: Target, lane: PeerLane | None) -> Verdict:
    if lane is None:
        return "not_served", f"{link.host} does not run {link.name}. Deploy both hosts."
    if lane.health != "ok" and not (lane.on_demand and lane.health in WAKEABLE):
        return "unhealthy", f"{link.name} is {lane.health[:20]} on {link.host}. {(lane.reason or '')[:600]}".rstrip()
    if link.model.id not in (lane.served_name, *lane.adapters):
        return "other_model", f"{link.host} serves {lane.served_name[:200]!r}, not {link.model.id!r}."
    return None, None
