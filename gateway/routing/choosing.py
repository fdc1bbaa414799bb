"""From a call to its targets: the pure `resolve` and `in_order`, given what the gateway knows now."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from msgspec import structs

from contract.catalog import Task
from gateway.config.table import Target
from gateway.errors import bad_request
from gateway.routing.replicas import in_order
from gateway.routing.resolve import Ask, Choice, renew, resolve
from gateway.server.call import Call
from gateway.server.payload import Payload
from gateway.upstream.headers import NO_FALLBACK


@dataclass(slots=True)
class Targets:
    """Always those of the config in force, since the agent stops an instance soon after a reload has dropped it.

    A reload starts the order again, so a target may come twice.
    """

    call: Call
    choice: Choice
    conversation: Callable[[], int] | None

    def __iter__(self) -> Iterator[Target]:
        call, folder = self.call, self.call.gateway.folder
        config, choice, forwarded = folder.config, self.choice, call.marker is not None
        if config.table.destinations.get(choice.destination.name) is not choice.destination:
            choice = renew(config.table, choice, forwarded=forwarded)
        if choice.twin and (not call.caller.may_use(choice.twin.name) or NO_FALLBACK in call.request.headers):
            choice = structs.replace(choice, twin=None)
        for target in in_order(
            choice, call.gateway.monitor, self.conversation, forwarded=forwarded, override=call.override
        ):
            yield target
            if folder.config is not config:
                yield from self
                return


@dataclass(slots=True)
class Only:
    """Some of the targets. Like them, it can be gone through again."""

    targets: Iterable[Target]
    fits: Callable[[Target], bool]

    def __iter__(self) -> Iterator[Target]:
        return filter(self.fits, self.targets)


def choose(call: Call, task: Task, payload: Payload | None = None) -> Choice:
    model, media = (None, ()) if payload is None else (payload.model, payload)
    # A server written in Go, such as Ollama, reads `Model` as `model`, and has other models than its lane's.
    if payload and call.caller.lanes is not None and "model" in map(str.lower, payload.fields.keys() - {"model"}):
        raise bad_request("This key is limited to some lanes. Name one as `model`, in lower case.")
    ask = Ask(task, model, call.marker, media, call.caller.lanes)
    choice = resolve(call.gateway.folder.config.table, ask)
    call.role = choice.destination.name
    return choice


def targets(call: Call, choice: Choice, conversation: Callable[[], int] | None = None) -> Iterable[Target]:
    return Targets(call, choice, conversation)


def tier_headers(call: Call, choice: Choice, target: Target) -> dict[str, str]:
    substitute = choice.substitute or target.name != choice.destination.name
    if target.host:
        # The peer names the tier, but cannot know that the caller asked for another.
        return {"X-Lobes-Tier-Reason": "fallback"} if substitute else {}
    reason = "fallback" if substitute else "manual_override" if call.override else "default"
    return {"X-Lobes-Tier": target.tier, "X-Lobes-Tier-Reason": reason}
