"""From a request to its route, and from the route to the targets that may answer now."""

from collections.abc import Callable, Iterator

from msgspec import Struct, structs
from multidict import CIMultiDict

from lobes_contract.catalog import Identity, Task
from lobes_gateway.config.table import ONLY_MODEL, Target
from lobes_gateway.errors import bad_request
from lobes_gateway.health.monitor import Monitor
from lobes_gateway.http.headers import NO_FALLBACK, TIER, TIER_REASON
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.routing.names import Ask
from lobes_gateway.routing.refusals import model_away
from lobes_gateway.routing.replicas import has_changed_model, in_order
from lobes_gateway.routing.resolve import ModelRoute, renew


def find_route(ctx: RequestContext, task: Task, model: str | None = None) -> ModelRoute:
    """Return the route of the request's `model`. A speech request may name that in a form or in its URL."""
    payload, lanes = ctx.payload, ctx.caller.lanes
    if payload is not None:
        model = payload.model
        # A server written in Go, such as Ollama, reads `Model` as `model`, and has other models than its lane's.
        if lanes is not None and "model" in map(str.lower, payload.fields.keys() - {"model"}):
            raise bad_request("This key is limited to some lanes. Name one as `model`, in lower case.")
    if not model and task in ("stt", "tts"):
        model = ctx.request.query.get("model")
    only = None if ctx.marker is None else ctx.request.headers.get(ONLY_MODEL)
    route = ctx.gateway.routes.find(Ask(task, model, ctx.marker, payload or (), lanes, only))
    ctx.role = route.destination.name
    return route


class Targets(Struct):
    """The targets of a route, best first.

    They are always those of the config in force, since the agent stops an instance soon after a reload has dropped it.
    """

    ctx: RequestContext
    route: ModelRoute
    conversation: Callable[[], int] | None = None  # returns the number that keeps a conversation on one replica
    fits: Callable[[Target], bool] | None = None  # leaves out the other targets

    def __iter__(self) -> Iterator[Target]:
        ctx, route = self.ctx, self.route
        gateway, forwarded = ctx.gateway, ctx.marker is not None
        if route.table is not gateway.folder.config.table:
            route = renew(gateway.folder.config.table, route, forwarded=forwarded)
        if route.twin and (not ctx.caller.may_use(route.twin.name) or NO_FALLBACK in ctx.request.headers):
            route = structs.replace(route, twin=None)
        targets = in_order(route, gateway.monitor, self.conversation, forwarded=forwarded, override=ctx.override)
        if route.destination.only:
            targets = _with_its_model(route, route.destination.only, targets, gateway.monitor)
        return filter(self.fits, targets) if self.fits else targets

    def across_reloads(self) -> Iterator[Target]:
        """Yield the targets, and start again after a reload, so that one may come twice."""
        folder = self.ctx.gateway.folder
        config = folder.config
        for target in self:
            yield target
            if folder.config is not config:
                yield from self.across_reloads()
                return


def _with_its_model(route: ModelRoute, only: Identity, targets: Iterator[Target], monitor: Monitor) -> Iterator[Target]:
    """Yield the targets that still have the one model that may answer, or raise the error that none has."""
    found = False
    for target in targets:
        if not has_changed_model(target, monitor):
            found = True
            yield target
    if not found:
        raise model_away(route.table, route.destination.name, only, by_id=route.by_id)


def set_target(ctx: RequestContext, target: Target) -> None:
    """Attribute the reply and its usage to this target."""
    set_place(ctx, target)
    if ctx.meter:
        ctx.meter.target = target


def set_place(ctx: RequestContext, target: Target) -> None:
    """Name this target's host in the reply's headers, the metrics and the log."""
    if target.host:
        ctx.headers["X-Lobes-Proxied-By"] = target.url
    elif ctx.peer:
        del ctx.headers["X-Lobes-Proxied-By"]
    ctx.place, ctx.peer = "peer" if target.host else "local", target.host


def name_tier(ctx: RequestContext, route: ModelRoute, target: Target, headers: CIMultiDict[str]) -> None:
    """Say in a reply's headers which tier answers, and why. A peer names its tier, but cannot know what was asked."""
    if not target.host:
        headers[TIER] = target.tier
    if route.substitute or target.name != route.destination.name:
        headers[TIER_REASON] = "fallback"
    elif not target.host:
        headers[TIER_REASON] = "manual_override" if ctx.override else "default"
