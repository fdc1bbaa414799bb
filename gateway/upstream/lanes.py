"""Probing a lane of this host: its `/health`, then its `/metrics`."""

import errno
import time
from contextlib import suppress

from contract.catalog import GatewaySettings
from gateway.config.table import Target
from gateway.telemetry import log
from gateway.upstream.client import FAULTS, Client, describe
from gateway.upstream.gauges import engine_metrics, output_tokens, work_done
from gateway.upstream.health import LaneHealth
from gateway.upstream.refusals import cause_of
from gateway.upstream.watch import Patience


async def probe_lane(client: Client, known: LaneHealth, lane: Target, settings: GatewaySettings) -> None:
    seconds, code = settings.connect_timeout, None
    try:
        status, _ = await client.get(lane.url + "/health", lane.headers, seconds)
        if lane.adopted and status in (404, 405):
            status, _ = await client.get(lane.url_of("/v1/models"), lane.headers, seconds)
        up, cause = status == 200, cause_of(lane, status) or f"it answered {status}"
    except FAULTS as fault:
        up, cause, code = False, describe(fault), getattr(fault, "errno", None)
    known.missed = False
    if code in (errno.EMFILE, errno.ENFILE):
        return  # the gateway is out of descriptors, and no restart of the lane would mend that
    if up != known.up:
        log(f"{lane.lane} is up." if up else f"{lane.lane} is down: {cause}.")
    known.up, known.cause, known.refuses = up, cause, code == errno.ECONNREFUSED
    if up:
        known.loading_until, known.lost_at, known.lost_for_long = 0, None, False
        await _read_gauges(client, known, lane, seconds)
    else:
        now = time.monotonic()
        known.lost_at, known.metrics = known.lost_at or now, None
        # A lane that is too busy for its probes, but answers its callers, is not down.
        known.lost_for_long = now - max(known.lost_at, known.watch.worked_at) >= Patience.of(settings).down


async def _read_gauges(client: Client, known: LaneHealth, lane: Target, seconds: float) -> None:
    text = b""
    if lane.gauges:
        with suppress(*FAULTS):
            _, text = await client.get(lane.url + "/metrics", lane.headers, seconds)
    before, known.work = known.work, work_done(text, lane.gauges)
    known.metrics = engine_metrics(text, lane.gauges)
    known.count_output(output_tokens(text, lane.gauges), time.monotonic())
    # An engine may leave /metrics unanswered during a long step, so figures that return show work too.
    if known.work and known.work != before:
        known.watch.worked(time.monotonic())
