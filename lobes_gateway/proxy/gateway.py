"""What all the requests of one gateway process share."""

import time
from collections import defaultdict

from lobes_contract import files, serialization
from lobes_gateway import telemetry
from lobes_gateway.config.folder import Folder
from lobes_gateway.config.listings import LISTINGS
from lobes_gateway.config.table import Target
from lobes_gateway.health.monitor import Monitor
from lobes_gateway.health.peer_snapshots import PeerSnapshots
from lobes_gateway.health.probes import Probes
from lobes_gateway.http.client import Client
from lobes_gateway.http.handover import Predecessor
from lobes_gateway.proxy.turns import Turns
from lobes_gateway.proxy.wake_client import WakeClient
from lobes_gateway.routing.prepared import Routes
from lobes_gateway.usage.ledger import Ledger
from lobes_gateway.usage.recorder import Recorder
from lobes_gateway.usage.ticket import Quotas

USAGE = "run/usage.db"  # beside the config folder, which the gateway may not write to


class Gateway:
    def __init__(self, folder: Folder, name: str | None) -> None:
        self.folder, self.name = folder, name
        self.started = int(time.time())
        self.client, self.monitor = Client(), Monitor()
        self.buffers: defaultdict[str, int] = defaultdict(int)  # the bytes that requests hold, by key name
        self.probes = Probes(self.client, self.monitor, folder.path.parent, self.note_listing)
        self.snapshots = PeerSnapshots(self.client)
        self.wake_client = WakeClient(folder.path, self.refresh)
        self.ledger = Ledger(folder.path.parent / USAGE, catch_up=lambda: self.recorder.flush())
        self.metrics = telemetry.Metrics()
        self.recorder: Recorder = Recorder(self.metrics, self.ledger)
        self.quotas = Quotas(folder, self.client, self.ledger)
        self.routes = Routes(folder.config.table)
        self.turns: defaultdict[tuple[str | None, str, str], Turns] = defaultdict(Turns)  # by peer, lane and model
        self.predecessor: Predecessor | None = None
        self.draining = False
        self.token_id_keys: set[str] = set()  # the names of those that have sent token ids to be embedded

    def apply_config(self) -> None:
        """Prepare the routes of the folder's config, and probe what it names."""
        self.routes = Routes(self.folder.config.table)
        self.turns.clear()  # a lane may have another speed now
        self.probes.restart(self.folder.config)

    def refresh(self) -> None:
        """Load the config folder again, if it has changed."""
        folder, known, before = self.folder, self.folder.error, self.folder.config.marks
        if folder.refresh():
            awake = folder.config.state.instances.keys() - folder.config.marks.keys()
            self.metrics.loads.update(lane for lane in awake if before.get(lane) == "asleep")
            self.apply_config()
            telemetry.log("Loaded a new config.")
        elif folder.error and folder.error != known:
            telemetry.log(f"Keeping the last good config. {folder.error}")

    def note_listing(self, target: Target, ids: tuple[str, ...] | None) -> None:
        """Offer the models that a probe found a lane or peer to list."""
        folder, config = self.folder, self.folder.config
        offers, host = config.table.offers, target.host or config.catalog.host
        if target.lane not in offers.lanes or (ids is None and offers.of(target.host, target.lane) is None):
            return
        listings = folder.listings.updated(host, target.lane, ids or (), offers.lanes)
        if listings == folder.listings:
            return
        folder.relist(listings)
        self.routes = Routes(folder.config.table)
        telemetry.log(f"{target.lane} on {host} has a new list of models.")
        try:
            files.write(folder.path.parent / LISTINGS, serialization.dump(listings))
        except OSError as fault:
            telemetry.log(f"Cannot write {LISTINGS}, so a restarted gateway will have to ask again: {fault.strerror}.")

    async def in_flight(self) -> dict[str, int]:
        """Return the requests open to each lane, with those of replaced gateways that are still draining."""
        counts = await self.predecessor.in_flight() if self.predecessor else {}
        own = {lane: len(requests) for (peer, lane), requests in self.monitor.in_flight.items() if peer is None}
        return {lane: own.get(lane, 0) + counts.get(lane, 0) for lane in own | counts}
