"""What a host's gateway is told: its own lanes, and the peers for each role."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from contract.catalog import Catalog, GatewaySettings, KnownModel, Lane, Model, Peer, Role, Route, Tier
from lobesctl.errors import nearest
from lobesctl.planner.additions import spelled
from lobesctl.planner.coerce import coerce
from lobesctl.planner.data import shipped
from lobesctl.planner.host import Host
from lobesctl.planner.network import split_url

_POSITIVE = ("max_body_mb", "max_buffered_mb", "connect_timeout", "read_timeout", "probe_interval", "retry_after")


class Mesh:
    """Who serves each role. Built once, so that planning a host does not walk all the others."""

    def __init__(self, hosts: Mapping[str, Host | None]) -> None:
        self.hosts = hosts
        self.complete = all(hosts.values())
        self.servers = {
            role: {
                host.name: Peer(host=host.name, origin=host.origin, model=host.lanes[role].served)
                for host in hosts.values()
                if host and role in host.lanes
            }
            for role in shipped().roles
        }
        self._roles = {name: _role(name) for name in shipped().roles}

    def catalog(self, host: Host, problems: list[str]) -> Catalog:
        routes = self._routes(host, problems)
        return Catalog(
            host=host.name,
            origin=host.origin,
            port=host.settings.port,
            listen=host.settings.listen,
            settings=self._settings(host, routes, problems),
            roles=self._roles,
            lanes={
                name: Lane(backend=lane.backend, task=lane.task, url=lane.url, adopted=lane.adopted, model=lane.served)
                for name, lane in host.lanes.items()
            },
            routes=routes,
            switched_off=host.switched_off,
            names=host.data.names,
            tiers=tuple(Tier(name=name, lane=lane) for name, lane in host.data.tiers.items()),
            models=tuple(KnownModel(id=name, task=entry.task) for name, entry in host.data.models.items()),
        )

    def _routes(self, host: Host, problems: list[str]) -> dict[str, Route]:
        proxy = host.settings.proxy
        if isinstance(proxy, bool):
            proxied = set(self.servers) if proxy else set()
        else:
            proxied = {_role_named(name, "lobes_proxy", problems) for name in proxy}
        pins = {_role_named(name, "lobes_peers", problems): hosts for name, hosts in host.settings.peers.items()}

        routes = {}
        for role, servers in self.servers.items():
            if role in pins:
                peers = self._pinned(host, role, pins[role], problems)
            else:
                peers = dict(servers)
                peers.pop(host.name, None)
            if peers:
                routes[role] = Route(proxy=role in proxied, peers=tuple(peers.values()), task=self._roles[role].task)
        return routes

    def _pinned(self, host: Host, role: str, names: Sequence[str], problems: list[str]) -> dict[str, Peer]:
        peers, servers = {}, self.servers[role]
        for typed in names:
            name = spelled(typed, self.hosts)
            if name is None:
                problems.append(f"lobes_peers.{role} names the unknown host '{typed}'. {nearest(typed, self.hosts)}")
            elif name not in servers and self.hosts[name]:
                others = ", ".join(servers) or "no host"
                problems.append(f"lobes_peers.{role} names {name}, which does not run {role}. It runs on {others}.")
            elif name in servers and name != host.name:  # a pin in group variables names its own host too
                peers[name] = servers[name]
        return peers

    def _settings(self, host: Host, routes: Mapping[str, Route], problems: list[str]) -> GatewaySettings:
        base: dict[str, object] = {}
        if host.card.iowait_threshold is not None:
            base["iowait_threshold"] = host.card.iowait_threshold
        tiers = [lane for lane in host.data.tiers.values() if lane in host.lanes]
        generate = tiers or [name for name, lane in host.lanes.items() if lane.task == "generate"][:1]
        if generate and not self.servers["cortex"]:
            base["default_model"] = generate[-1]
        settings = coerce(host.settings.gateway, GatewaySettings, "lobes_gateway.", problems, base)

        problems += [f"lobes_gateway.{name} must be above 0." for name in _POSITIVE if getattr(settings, name) <= 0]
        for name, urls in (("public_url", (settings.public_url,)), ("cors_origins", settings.cors_origins)):
            if any(url and url != "*" and split_url(url) is None for url in urls):
                problems.append(f"lobes_gateway.{name} takes plain URLs, as in https://chat.example.com.")

        default = settings.default_model
        if default != "cortex":
            default = self._target(host, routes, "lobes_gateway.default_model", default, problems)
        aliases = {}
        for alias, target in settings.aliases.items():
            aliases[alias] = self._target(host, routes, f"lobes_gateway.aliases.{alias}", target, problems)
            if alias.lower() in host.data.names or alias in host.lanes:
                problems.append(f"lobes_gateway.aliases.{alias} would hide the role or lane of that name. Rename it.")
        return replace(
            settings,
            default_model=default,
            aliases=aliases,
            public_url=settings.public_url and settings.public_url.rstrip("/").removesuffix("/v1"),
            cors_origins=tuple(origin.rstrip("/").lower() for origin in settings.cors_origins),
        )

    def _target(self, host: Host, routes: Mapping[str, Route], where: str, typed: str, problems: list[str]) -> str:
        """The role or lane that a default or an alias means. It may be typed as any name, or as a served id."""
        reachable = {route.peers[0].model.id: role for role, route in routes.items()}
        reachable |= {lane.served.id: name for name, lane in reversed(host.lanes.items())}
        reachable |= {name: name for name in (*routes, *host.lanes, *host.switched_off)}
        name = host.data.names.get(typed.lower(), typed)
        if found := spelled(name, reachable):
            return reachable[found]
        if self.complete:
            problems.append(
                f"{where} is '{typed}', which neither this host nor a peer runs. {nearest(name, reachable)}"
            )
        return name


def _role_named(typed: str, variable: str, problems: list[str]) -> str:
    data = shipped()
    name = data.names.get(typed.lower(), typed)
    if name not in data.roles:
        problems.append(f"{variable} names the unknown role '{typed}'. {nearest(typed.lower(), data.roles)}")
    return name


def _role(name: str) -> Role:
    slot = shipped().roles[name]
    entry = shipped().models[slot.model]
    return Role(
        backend=slot.backend,
        task=slot.task,
        path=slot.path,
        responsibilities=slot.responsibilities,
        responsibilities_when_loaded=slot.responsibilities_when_loaded,
        forbidden_responsibilities=slot.forbidden_responsibilities,
        default=Model(
            id=slot.model,
            runtime=entry.engine or "vllm",
            context=entry.context,
            quant=entry.quant if slot.task == "generate" else "",
            mtp=entry.speculation is not None,
            tools=entry.tool_parser is not None,
            inputs=entry.inputs,
        ),
    )
