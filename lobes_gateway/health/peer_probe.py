"""Probing a peer: one `/status` tells of all its lanes."""

import time

from lobes_contract.status import NOT_A_GATEWAY, Backend, BadLink, Status, check_gateway
from lobes_gateway.config.table import Target
from lobes_gateway.decoding import decode_or_none
from lobes_gateway.health.lane_probe import OnListing
from lobes_gateway.health.monitor import LinkVerdict, Monitor
from lobes_gateway.http.client import FAULTS, Client, describe
from lobes_gateway.telemetry import log

PROBE_HEADER = "X-Lobes-Probe"  # asks /status to leave out `peers`, which grows with the mesh
REMEDIES = {"wrong_key": " Deploy both hosts.", "wrong_origin": " Check its lobes_origin."}


async def ask_status(
    client: Client, host: str, origin: str, headers: dict[str, str], seconds: float
) -> Status | BadLink:
    """Return a peer's status, or what is wrong with the link to it."""
    try:
        code, body = await client.get(f"{origin}/status", headers | {PROBE_HEADER: "true"}, seconds)
    except FAULTS as fault:
        return BadLink("unreachable", f"cannot be reached: {describe(fault)}")
    return check_gateway(code, body, host) or decode_or_none(body, Status) or NOT_A_GATEWAY


async def probe_peer(
    client: Client, monitor: Monitor, links: list[Target], seconds: float, on_listing: OnListing
) -> None:
    peer = links[0]
    status = await ask_status(client, peer.host or "", peer.url, peer.headers, seconds)
    backends = status.backends if isinstance(status, Status) else ()
    lanes = {name.lower(): lane for lane in backends for name in (lane.name, *lane.adapters)}
    for link in links:
        known, lane = monitor.link(link), lanes.get(link.backend.lower())
        if isinstance(status, Status):
            known.listed, verdict = lane is not None, _judge(link, lane)
        else:
            verdict = status.fault, f"{peer.host} at {peer.url} {status.cause}.{REMEDIES.get(status.fault, '')}"
            known.listed &= verdict[0] != "wrong_origin"
        fault, before = verdict[0], known.probed[0]
        if fault != before and (fault or before != "unprobed"):
            log(f"{link.name} on {link.host}: {verdict[1] or 'ready.'}")
        known.probed, known.missed = verdict, False
        known.up = fault in (None, "other_model") and lane is not None and lane.health == "ok"
        known.on_demand, known.crowded = (lane.on_demand, lane.crowded) if lane else (False, False)
        known.health, known.in_flight = (lane.health, lane.in_flight) if lane else (None, 0)
        known.others = max(known.in_flight - len(monitor.in_flight[link.host, link.lane]), 0)
        known.degraded, known.shed = (lane.doubted, lane.shed) if lane else (False, False)
        if lane:
            known.passive.worked(time.monotonic())  # the peer sees the engine's counters, so silence is for it to judge
            on_listing(link, lane.models)


def _judge(link: Target, lane: Backend | None) -> LinkVerdict:
    if lane is None:
        return "not_served", f"{link.host} does not run {link.name}. Deploy both hosts."
    if not lane.ready:
        return "unhealthy", f"{link.name} is {lane.health} on {link.host}. {(lane.reason or '')[:600]}".rstrip()
    if link.model.id not in (lane.served_name, *lane.adapters):
        return "other_model", f"{link.host} serves {lane.served_name[:200]!r}, not {link.model.id!r}."
    return None, None
