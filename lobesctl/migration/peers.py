"""What the files say of each other. A `_PEER_ORIGIN` is another file's host, or else a server to adopt."""

import re

from lobesctl.migration.host import ImportedHost
from lobesctl.migration.lanes import prefixes
from lobesctl.planner.network import dialled, split_url
from lobesctl.planner.registry import shipped


def link(hosts: list[ImportedHost]) -> None:
    served = {host.name: dict(host.lane_of_id) for host in hosts}
    for host in hosts:
        for role in shipped().roles:
            _link_role(host, role, [other for other in hosts if other is not host], served)
    for host in hosts:
        if len(hosts) == 1:
            host.local = True
            host.env.notices.append(
                "its gateway will listen on loopback only. Set lobes_origin to serve other machines."
            )
        elif host.origin is None:
            host.origin = f"http://{host.name}:{host.port}"
            host.env.notices.append(f"no other file names this host, so lobes_origin is a guess: {host.origin}")


def _link_role(host: ImportedHost, role: str, others: list[ImportedHost], served: dict[str, dict[str, str]]) -> None:
    env, prefix = host.env, f"{prefixes(host.env, role)[0]}PEER_"
    variables = (f"{prefix}ORIGIN", f"{prefix}PROXY", f"{prefix}API_KEY")
    origin, proxy, key = env.text(variables[0]), env.truth(variables[1]), env.secret(variables[2])
    if origin is None or split_url(origin) is None:
        if origin or proxy or key:
            env.leave(f"{variables[0]} is {'not a plain URL' if origin else 'blank'}", *variables)
        return
    origin = origin.rstrip("/").removesuffix("/v1")

    if peer := _owner(origin, key, role, others):
        if peer.origin is None and dialled(origin)[0].partition(".")[0] != peer.name:
            env.notices.append(f"{origin} is taken to be the host {peer.name}. Check its lobes_origin.")
        peer.origin = peer.origin or origin
        if role not in peer.running:
            env.leave(f"{peer.name} does not run {role}", *variables)
            return
        if sum(role in other.running for other in others) > 1:
            host.peers[role] = peer.name
        if proxy:
            host.proxied.append(role)
        host.lane_of_id = {id_: lane for id_, lane in served[peer.name].items() if lane == role} | host.lane_of_id
    elif role in host.running:
        env.leave(f"{role} runs here, and that peer's file was not given", *variables)
    else:
        host.adopt(role, origin)
        if key:
            host.lane_keys[role] = key
        env.notices.append(f"{role} is adopted from {origin}, whose file was not given. Requests for it are forwarded.")


def _owner(origin: str, key: str | None, role: str, others: list[ImportedHost]) -> ImportedHost | None:
    """The host of that name, or else the only one that fits the role, the port and one more sign."""
    address, port = dialled(origin)
    label = address.partition(".")[0]
    if known := [other for other in others if other.origin == origin or other.name in (label, address)]:
        return known[0]
    numeric = re.fullmatch(r"[\d.]+|.*:.*", address)
    fitting = [
        other
        for other in others
        if role in other.running and other.port == port
        if (key in other.keys if key and other.keys else numeric or other.name in label.split("-"))
    ]
    return fitting[0] if len(fitting) == 1 else None
