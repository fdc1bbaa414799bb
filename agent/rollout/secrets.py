"""The keys and `.env` of a host on their way through a rollout: staged, loaded in three moves, or put back."""

from __future__ import annotations

import shutil
from dataclasses import replace

from agent.deployment import Deployment
from agent.files import CATALOG, DOWN, ENV, HUB_TOKEN, INCOMING, KEYS, LANE_KEYS, SECRETS, UNDO, read, write
from contract.catalog import Catalog
from contract.keys import REPLACED, Keys
from contract.stored import dump


def staged(deployment: Deployment) -> Keys:
    return deployment.open(Keys, f"{INCOMING}/{KEYS}") or deployment.keys()


def hub_token(deployment: Deployment) -> str | None:
    return (read(deployment.root / HUB_TOKEN) or b"").decode() or None


def remember(deployment: Deployment) -> None:
    """Keep the secrets that are live, for a deploy that fails, and each adopted server's key, for a rollback."""
    if _is_down(deployment):
        _copy(deployment, INCOMING, UNDO)
    elif not (deployment.state().held and (deployment.root / UNDO).exists()):  # or they are an unfinished deploy's
        _copy(deployment, ".", UNDO)
    if catalog := deployment.in_force():
        keys = deployment.keys().lanes
        by_url = {lane.url: keys.get(name, "") for name, lane in catalog.lanes.items() if lane.adopted}
        _save_by_url(deployment, _by_url(deployment) | by_url)


def stage_for_return(deployment: Deployment, release: str) -> None:
    """An earlier release gets today's keys, except that an adopted server is sent only the key that was its own."""
    keys, by_url = staged(deployment), _by_url(deployment)
    adopted = {name: lane.url for name, lane in deployment.catalog(release).lanes.items() if lane.adopted}
    lanes = {name: key for name, url in adopted.items() if (key := by_url.get(url, keys.lanes.get(name)))}
    write(deployment.root / INCOMING / KEYS, dump(replace(keys, lanes=lanes)), private=True)


def stage_undo(deployment: Deployment) -> None:
    _copy(deployment, UNDO, INCOMING)


def in_transit(deployment: Deployment, release: str, routed: bool) -> Keys:
    """Until a rollout ends, accept a replaced key too. Send a peer its new one only once every peer accepts it."""
    held, keys = deployment.keys(), staged(deployment)
    adopted = {name for name, lane in deployment.catalog(release).lanes.items() if lane.adopted}
    if _is_down(deployment):
        held = Keys(peers=held.peers | keys.peers, lanes=held.lanes)
    clients, limited = dict(keys.clients), dict(keys.limited)
    for stored, key in held.every_client.items():
        name = stored.removesuffix(REPLACED)
        if name not in keys.every_client or key in keys.every_client.values():
            continue
        if limits := held.limited.get(stored) or keys.limited.get(name):
            limited[name + REPLACED] = replace(limits, key=key)
        else:
            clients[name + REPLACED] = key
    return replace(
        keys,
        clients=clients,
        limited=limited,
        own=tuple(dict.fromkeys([*keys.own, *held.own])) if keys.own else (),
        peers=held.peers | keys.peers if routed else keys.peers | held.peers,
        lanes={name: key for name, key in held.lanes.items() if name not in adopted} | keys.lanes,
    )


def load_env(deployment: Deployment) -> bool:
    content = read(deployment.root / INCOMING / ENV)
    return content is not None and write(deployment.root / ENV, content, private=True)


def forget(deployment: Deployment) -> None:
    """Leave no secret on the host that no stored release can use."""
    for folder in (INCOMING, UNDO):
        shutil.rmtree(deployment.root / folder, ignore_errors=True)
    catalogs = (deployment.open(Catalog, deployment.stored(release.id) / CATALOG) for release in deployment.releases())
    urls = {lane.url for catalog in catalogs if catalog for lane in catalog.lanes.values()}
    _save_by_url(deployment, {url: key for url, key in _by_url(deployment).items() if url in urls})


def lanes_have_token(deployment: Deployment) -> bool:
    """The first release gave it to every lane."""
    return b"HF_TOKEN=" in (read(deployment.root / ENV) or b"")


def _is_down(deployment: Deployment) -> bool:
    """Then no request needs the keys that it holds, and some may have been revoked since."""
    return (deployment.root / DOWN).exists()


def _by_url(deployment: Deployment) -> dict[str, str]:
    return (deployment.open(Keys, LANE_KEYS) or Keys()).lanes


def _save_by_url(deployment: Deployment, keys: dict[str, str]) -> None:
    write(deployment.root / LANE_KEYS, dump(Keys(lanes=keys)), private=True)


def _copy(deployment: Deployment, source: str, target: str) -> None:
    for name in SECRETS:
        if (content := read(deployment.root / source / name)) is not None:
            write(deployment.root / target / name, content, private=True)
