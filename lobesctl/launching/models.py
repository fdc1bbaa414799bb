"""Which gateway and model an agent gets. `/v1/models` says what is ready, and lists only what the key may use."""

from contextlib import suppress
from functools import partial

from msgspec import Struct

from lobesctl.asking import Audience, refusal, side_by_side
from lobesctl.errors import Failure, nearest
from lobesctl.gateways import GatewayClient, Unanswered
from lobesctl.planner.additions import spelled
from lobesctl.planner.registry import shipped

SMALL = "minor"


class Model(Struct, frozen=True):
    """An entry of `/v1/models`. The defaults are for a gateway of the first release, which says less."""

    id: str
    root: str = ""
    max_model_len: int | None = None
    task: str = "generate"
    tools: bool = True
    inputs: tuple[str, ...] = ("text",)


class Offer(Struct, frozen=True):
    gateway: GatewayClient
    model: Model
    small: Model | None


class _Listing(Struct, frozen=True):
    data: list[Model]


class _Supported(Struct, frozen=True):
    default_model: str


def find(audience: Audience, typed: str | None) -> Offer:
    """The first gateway at which the model is ready, beginning with this machine's."""
    failures = {}
    for name, answer in side_by_side(partial(_offer, typed), audience.candidates() | audience.gateways):
        if isinstance(answer, Offer):
            return answer
        failures[name] = answer
    raise refusal(failures.items())


def _offer(typed: str | None, gateway: GatewayClient) -> Offer:
    listed = {model.id: model for model in gateway.get("/v1/models", _Listing).data}
    wanted = typed or gateway.get("/v1/models/supported", _Supported).default_model
    # A name is better than the id that it stands for, since it outlasts a change of model.
    names = {model.root: model.id for model in reversed(listed.values()) if model.id != model.root}
    name = names.get(wanted) or spelled(shipped().names.get(wanted.lower(), wanted), listed)
    if name is None:
        chatting = (model.id for model in listed.values() if model.task == "generate" and model.id not in names)
        remedy = nearest(wanted.lower(), chatting) if typed else f"Name another with --model. {nearest('', chatting)}"
        if reason := _reason(gateway, wanted):
            raise Failure(f"'{wanted}' is not ready at {gateway.url}. {reason}")
        raise Failure(f"'{wanted}' is not ready at {gateway.url}, or this key may not use it. {remedy}")
    if listed[name].task != "generate":
        raise Failure(f"{name} does not generate text: its task is {listed[name].task}. Name another with --model.")
    return Offer(gateway, listed[name], listed.get(SMALL))


def _reason(gateway: GatewayClient, wanted: str) -> str | None:
    with suppress(Unanswered):
        for role in gateway.capabilities().values():
            if wanted == role.model or shipped().names.get(wanted.lower()) == role.role:
                return role.reason or (f"Ask {role.hosted_by}." if role.hosted_by and not role.proxied else None)
    return None
