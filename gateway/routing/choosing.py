"""From a call to its targets: the pure `resolve` and `in_order`, given what the gateway knows now."""

from collections.abc import Callable, Iterator

from contract.catalog import Task
from gateway.config.table import Target
from gateway.routing.replicas import in_order
from gateway.routing.resolve import Ask, Choice, resolve
from gateway.server.call import Call
from gateway.server.payload import Payload


def choose(call: Call, task: Task, payload: Payload | None = None) -> Choice:
    ask = Ask(task, marker=call.marker) if payload is None else Ask(task, payload.model, call.marker, payload)
    choice = resolve(call.config.table, ask)
    call.role = choice.destination.name
    return choice


def targets(call: Call, choice: Choice, conversation: Callable[[], int] | None = None) -> Iterator[Target]:
    forwarded = call.marker is not None
    return in_order(choice, call.gateway.monitor, conversation, forwarded=forwarded, override=call.override)


def tier_headers(call: Call, choice: Choice, target: Target) -> dict[str, str]:
    substitute = choice.substitute or target.name != choice.destination.name
    if target.host:
        # The peer names the tier, but cannot know that the caller asked for another.
        return {"X-Lobes-Tier-Reason": "fallback"} if substitute else {}
    reason = "fallback" if substitute else "manual_override" if call.override else "default"
    return {"X-Lobes-Tier": call.config.table.destinations[target.name].tier, "X-Lobes-Tier-Reason": reason}
