"""Before step 4: try each peer that a release forwards to, from this host and with the key that it will send."""

from __future__ import annotations

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from agent import http
from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.rollout import secrets
from agent.shell import wait_for
from contract.stored import Json

PATIENCE_SECONDS = 20  # a gateway that has just started may not have its tailnet address yet


def check_links(deployment: Deployment, release: str, present: Collection[str]) -> Json:
    """A dead link to a host that this run reached is a failure. Any other only warns."""
    routes = deployment.catalog(release).routes.values()
    origins = {peer.host: peer.origin for route in routes if route.proxy for peer in route.peers}
    keys = secrets.staged(deployment).peers

    def fault(host: str) -> str | None:
        def look() -> str | None:
            return _fault(host, origins[host], keys.get(host))

        return None if host in present and wait_for(lambda: not look(), PATIENCE_SECONDS) else look()

    with ThreadPoolExecutor(32) as pool:
        faults = {host: found for host, found in zip(origins, pool.map(fault, origins), strict=True) if found}
    if fatal := [found for host, found in faults.items() if host in present]:
        raise StepFailed("\n".join([*fatal, "No route was changed and no lane retired."]))
    return {"changed": False, "warnings": list(faults.values())}


def _fault(host: str, origin: str, key: str | None) -> str | None:
    reply = http.request(f"{origin}/status", key, timeout=5)
    if reply.status == 0:
        return f"{host} cannot be reached at {origin} ({reply.body.decode()}). Is it on, and is that its lobes_origin?"
    if reply.status == 401:
        return f"{host} refuses the key that this host has for it. Deploy to {host} too, or run `lobesctl keys pull`."
    status = reply.json()
    if not isinstance(status, dict) or status.get("host") != host:
        return f"what answers at {origin} is not the gateway of {host}. Correct its lobes_origin."
    return None
