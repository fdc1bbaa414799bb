"""Which role, lane or adapter a request is for: a pure function of the table and the request."""

from collections.abc import Collection, Container

from msgspec import Struct

from contract.catalog import Task
from gateway.config.table import CORTEX, FALLBACK, MINOR, SENSES, Destination, Table
from gateway.errors import ApiError
from gateway.usage.callers import check_lane

TWINS = {CORTEX: FALLBACK, FALLBACK: CORTEX}


class Ask(Struct, frozen=True):
    task: Task
    model: str | None = None
    marker: str | None = None  # X-Lobes-Proxied: a peer has forwarded this request
    media: Container[str] = ()  # of image, video and audio
    lanes: Collection[str] | None = None  # all that the caller's key may use


class Choice(Struct, frozen=True):
    destination: Destination
    twin: Destination | None  # takes over if the destination fails
    substitute: bool  # not what the caller named


def resolve(table: Table, ask: Ask) -> Choice:
    """Choose the destination, or raise the ApiError that says why none may answer."""
    name, may_climb = _named(table, ask)
    unknown = name is None and bool(ask.model)
    if name is None:
        name, may_climb = _default(table, ask), True
    asked = destination = table.destinations[name]
    if destination.task != ask.task:
        path = next(role.path for role in table.catalog.roles.values() if role.task == destination.task)
        raise ApiError(400, "wrong_task", f"{name} does not answer on this path. Send its requests to {path}.")
    if may_climb and not destination.served:
        destination = _climb(table, destination, ask.media) or destination
    check_lane(destination.name, ask.lanes)
    _check_served(table, destination.name, forwarded=ask.marker is not None)
    if ask.task == "generate" and "audio" not in destination.model.inputs and "audio" in ask.media:
        raise ApiError(
            400,
            "unsupported_modality",
            f"{destination.name} would drop the audio. Send it to stt (/v1/audio/transcriptions), then send the text.",
        )
    return Choice(destination, _twin(table, destination.name), unknown or destination is not asked)


def task_of(table: Table, model: str | None, marker: str | None) -> Task:
    """For a route that a lane of any task serves, but for speech."""
    name, _ = _named(table, Ask("generate", model, marker))
    task = table.destinations[name].task if name else "generate"
    return "generate" if task in ("stt", "tts") else task


def generate_lane(table: Table, model: str | None) -> str | None:
    """The role, lane or adapter that `model` names, if it writes text."""
    name, _ = _named(table, Ask("generate", model))
    return name if name and table.destinations[name].task == "generate" else None


def renew(table: Table, choice: Choice, *, forwarded: bool) -> Choice:
    """The same destination in a later table. Resolving anew could give a lane's request to the default."""
    name = choice.destination.name
    _check_served(table, name, forwarded=forwarded)
    return Choice(table.destinations[name], _twin(table, name), choice.substitute)


def _check_served(table: Table, name: str, *, forwarded: bool) -> None:
    destination = table.destinations.get(name)
    if destination is None or not destination.served:
        raise _absent(table, name)
    if forwarded and destination.local is None:
        raise ApiError(
            508,
            "proxy_loop",
            f"A peer forwarded this request, but {table.catalog.host} does not run {name} either. "
            "Run `lobesctl deploy --apply` for every host, so that their catalogs agree.",
        )


def _twin(table: Table, name: str) -> Destination | None:
    twin = table.destinations.get(TWINS.get(name, ""))
    return twin if twin and twin.served else None


def _named(table: Table, ask: Ask) -> tuple[str | None, bool]:
    """The lane that the request names, if any, and whether it used a role or tier name."""
    model = ask.model or ""
    # The id that a peer knows may be gone here, or belong to another lane, so only its marker counts.
    if ask.marker is not None:
        return table.names.get(ask.marker.lower()), False
    if lane := table.names.get(model.lower()):
        return lane, True
    if lanes := table.ids.get(model):
        return next((lane for lane in lanes if table.destinations[lane].task == ask.task), lanes[0]), False
    if lane := table.aliases.get(model.lower()):
        return lane, False
    return next((name for name, role in table.catalog.roles.items() if role.default.id == model), None), False


def _default(table: Table, ask: Ask) -> str:
    if ask.marker is not None or (ask.model and table.catalog.settings.unknown_model == "reject"):
        name = ask.marker or ask.model or ""
        message = f"{table.catalog.host} knows no model {name[:200]!r}. GET /v1/models lists its names."
        raise ApiError(404, "model_not_found", message)
    return table.defaults[ask.task]


def _climb(table: Table, destination: Destination, media: Container[str]) -> Destination | None:
    catalog = table.catalog
    switched_off = destination.name in catalog.switched_off and destination.name not in catalog.routes
    if destination.name != MINOR and not (destination.name == SENSES and switched_off):
        return None
    tiers = [tier.lane for tier in catalog.tiers]
    above = [table.destinations[lane] for lane in tiers[tiers.index(destination.name) + 1 :]]
    if not (served := [higher for higher in above if higher.served]):
        return None
    needed = [kind for kind in ("image", "video") if kind in media]
    for higher in served:
        if all(kind in higher.model.inputs for kind in needed):
            return higher
    raise ApiError(
        400,
        "unsupported_modality",
        f"{destination.name} is not loaded on {catalog.host}, and no higher tier there takes "
        f"{' and '.join(needed)} input. Send text only, or load a role that does.",
    )


def _absent(table: Table, name: str) -> ApiError:
    catalog = table.catalog
    here = f"{catalog.host} ({catalog.origin})"
    if route := catalog.routes.get(name):
        peer = route.peers[0]
        message = f"{here} does not run {name}. Ask {peer.host} at {peer.origin}, or set lobes_proxy to forward to it."
        return ApiError(404, "role_infeasible", message, hosted_by=peer.origin)
    if route := catalog.resting.get(name):
        hosts = ", ".join(peer.host for peer in route.peers)
        message = f"{name} runs only on {hosts}, which is in maintenance. Try later, or ask for another model."
        return ApiError(503, "backend_unavailable", message, {"Retry-After": str(catalog.settings.retry_after)})
    if (lane := table.lane_of.get(name, name)) in catalog.switched_off:
        speech = table.destinations[name].task in ("stt", "tts")
        setting = "lobes_audio: true" if speech else f"lobes_lanes.{lane}.enabled: true"
        message = f"{name} is switched off on {here}. Set {setting} and deploy, or run `lobesctl up {lane} --apply`."
        return ApiError(404, "role_not_loaded", message)
    message = f"{here} does not run {name}, and knows no peer that does. Give a host a lobes_shape that has it."
    return ApiError(404, "role_infeasible", message)
