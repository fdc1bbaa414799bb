"""What is wrong with a host's `lobes_client_keys`, beyond the types of its values."""

from collections.abc import Iterator

from contract.catalog import Catalog
from contract.keys import DEFAULT_CLIENT, HOST_KEY
from lobesctl.errors import nearest
from lobesctl.planner.settings import ClientKey, Settings


def client_problems(settings: Settings, catalog: Catalog) -> Iterator[str]:
    clients = settings.clients
    limited = {name: client for name, client in clients.items() if client.is_limited}
    if not limited:
        return
    adapters = [adapter for lane in catalog.lanes.values() for adapter in lane.adapters]
    lanes = [*catalog.roles, *catalog.lanes, *adapters, *catalog.routes, *catalog.resting, *catalog.switched_off]
    known = {name.lower() for name in (*lanes, *catalog.names, *catalog.settings.aliases)}
    holders = {"lobes_api_key": settings.api_key} | {f"lobes_client_keys.{name}": clients[name].key for name in clients}
    for name, client in limited.items():
        where = f"lobes_client_keys.{name}"
        if name in (DEFAULT_CLIENT, HOST_KEY):
            yield f"{where} cannot have limits: that name is the owner's own key. Give it another name."
        if client.metrics_only and client != ClientKey(key=client.key, metrics_only=True):
            yield f"{where} has metrics_only, so it runs no model. Remove that, or its lanes and limits."
        if twin := next((other for other, key in holders.items() if key and key == client.key and other != where), ""):
            yield f"{where} has the same key as {twin}, so its limits cannot be told apart. Give it its own."
        for lane in client.lanes or ():
            if lane.lower() not in known:
                yield f"{where}.lanes has '{lane}', which is no role, lane or adapter. {nearest(lane, set(lanes))}"
