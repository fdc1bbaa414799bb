"""What all the requests of one gateway process share."""

import time
from collections import defaultdict

from gateway import telemetry
from gateway.config.folder import Folder
from gateway.server.buffers import Buffers
from gateway.server.handover import Predecessor
from gateway.upstream.census import Census
from gateway.upstream.client import Client
from gateway.upstream.health import Monitor
from gateway.upstream.probes import Probes
from gateway.upstream.wants import Wants
from gateway.usage.ledger import Ledger
from gateway.usage.limits import Allowance

USAGE = "run/usage.db"  # beside the config folder, which the gateway may not write to


class Gateway:
    def __init__(self, folder: Folder, name: str | None) -> None:
        self.folder, self.name = folder, name
        self.started = int(time.time())
        self.client, self.monitor, self.buffers = Client(), Monitor(), Buffers()
        self.metrics = telemetry.Metrics()
        self.probes = Probes(self.client, self.monitor)
        self.census = Census(self.client)
        self.wants = Wants(folder.path, self.refresh)
        self.ledger = Ledger(folder.path.parent / USAGE)
        self.allowances: defaultdict[str, Allowance] = defaultdict(Allowance)  # by the name of a limited key
        self.predecessor: Predecessor | None = None
        self.draining = False
        self.token_id_keys: set[str] = set()  # the names of those that have sent token ids to be embedded

    def refresh(self) -> None:
        folder, known, before = self.folder, self.folder.error, self.folder.config.marks
        if folder.refresh():
            awake = folder.config.state.instances.keys() - folder.config.marks.keys()
            self.metrics.loads.update(lane for lane in awake if before.get(lane) == "asleep")
            self.probes.restart(folder.config)
            telemetry.log("Loaded a new config.")
        elif folder.error and folder.error != known:
            telemetry.log(f"Keeping the last good config. {folder.error}")

    async def in_flight(self) -> dict[str, int]:
        """Requests open to each lane, with those of the gateways that this one replaced and that still drain."""
        counts = await self.predecessor.in_flight() if self.predecessor else {}
        own = {lane: count for (peer, lane), count in self.monitor.in_flight.items() if peer is None}
        return {lane: own.get(lane, 0) + counts.get(lane, 0) for lane in own | counts}
