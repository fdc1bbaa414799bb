"""The listening sockets. An address that appears later, such as the tailnet's after a boot, is bound then."""

import asyncio
import errno
import socket
from collections.abc import Callable
from ipaddress import ip_address

import psutil

from lobes_gateway.errors import Fatal
from lobes_gateway.telemetry import log

# By interface, not by range: a carrier's NAT hands out the same addresses as Tailscale.
INTERFACES = {"tailnet": "tailscale0", "docker": "docker0"}
WILDCARDS = {4: "0.0.0.0", 6: "::"}
BACKLOG = 4096


class Listeners:
    def __init__(self, accept: Callable[[], asyncio.BaseProtocol], names: tuple[str, ...], port: int) -> None:
        self._accept, self._names, self._port = accept, names, port
        self.sockets: dict[str, socket.socket] = {}
        self._servers: list[asyncio.Server] = []
        self._said: set[str] = set()
        self._watch: asyncio.Task[None] | None = None

    async def open(self, inherited: list[socket.socket]) -> None:
        """Listen on the addresses that exist, with a predecessor's sockets where they match, and wait for the rest."""
        offered = {each.getsockname()[0]: each for each in inherited if each.getsockname()[1] == self._port}
        addresses = await self._addresses()
        # The predecessor still listens on those that we drop, and 0.0.0.0 overlaps every address.
        dropped = [each for address, each in offered.items() if address not in addresses]
        for each in dropped:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        # Bind all before accepting on any: a gateway that gives up must not take connections with it.
        bound = {address: offered.get(address) or self._bind(address, bool(dropped)) for address in addresses}
        for each in set(inherited) - set(bound.values()):
            each.close()
        for address, listener in bound.items():
            await self._serve(address, listener)
        self._watch = asyncio.create_task(self._await_addresses())

    def close(self) -> None:
        if self._watch:
            self._watch.cancel()
        for server in self._servers:
            server.close()
        self.sockets.clear()

    async def _await_addresses(self) -> None:
        while True:
            await asyncio.sleep(1)
            for address in await self._addresses():
                try:
                    if address not in self.sockets:
                        await self._serve(address, self._bind(address))
                except Fatal as fault:
                    self._say_once(str(fault))

    async def _serve(self, address: str, listener: socket.socket | None) -> None:
        if listener is not None:
            self.sockets[address] = listener
            loop = asyncio.get_running_loop()
            self._servers.append(await loop.create_server(self._accept, sock=listener, backlog=BACKLOG))
            log(f"Listening on {address}, port {self._port}.")

    def _bind(self, address: str, shared: bool = False) -> socket.socket | None:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            return socket.create_server((address, self._port), family=family, backlog=BACKLOG, reuse_port=shared)
        except OSError as fault:
            if fault.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                self._say_once(f"Waiting for the address {address}.")
                return None
            if fault.errno == errno.EADDRINUSE:
                remedy = f"Stop what holds it (`ss -ltnp sport = {self._port}` names it), or change lobes_port."
                raise Fatal(f"Port {self._port} on {address} is taken. {remedy}") from None
            raise Fatal(f"Cannot listen: {fault.strerror}. Check lobes_port and lobes_listen.") from None

    async def _addresses(self) -> list[str]:
        found = []
        for name in self._names:
            addresses = await _resolve(name)
            if not addresses:
                self._say_once(f"Waiting for an address for {name}.")
            found += addresses
        covered = {version for version, wildcard in WILDCARDS.items() if wildcard in found}
        return [a for a in dict.fromkeys(found) if a in WILDCARDS.values() or ip_address(a).version not in covered]

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            log(line)


async def _resolve(name: str) -> list[str]:
    try:
        if name in INTERFACES:
            held = psutil.net_if_addrs().get(INTERFACES[name], [])
            addresses = [each.address for each in held if each.family in (socket.AF_INET, socket.AF_INET6)]
            return [address for address in addresses if not ip_address(address).is_link_local]
        found = await asyncio.get_running_loop().getaddrinfo(name.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return [str(entry[4][0]) for entry in found]
