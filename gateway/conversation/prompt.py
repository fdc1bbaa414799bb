"""A conversation as a chat request that fits its lane. Pure."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import structs

from gateway.conversation.items import FunctionCall, FunctionOutput, Item, Message
from gateway.conversation.protocol import Forced, Json, Settings

ChatMessage = dict[str, Any]
Turn = list[ChatMessage]  # a user's message, and all up to the next

BYTES_PER_TOKEN = 3.5  # of JSON; fewer than most text has, so that most requests fit at the first try
MOST_RESERVED = 1024  # tokens, for a reply that has no limit
# Many chat templates want the user to speak first and last.
OPENING, PRODDING = "Hello.", "Go on."


def requests(items: Sequence[Item], settings: Settings, lane: str, context: int) -> Iterator[Json]:
    """The request, and then ever shorter ones, for when the lane counts more tokens than were estimated."""
    notes = (item.text for item in items if isinstance(item, Message) and item.role == "system")
    instructions = "\n\n".join(filter(None, [settings.instructions, *notes]))
    system = [{"role": "system", "content": instructions}] if instructions else []
    options, turns = _options(settings), _turns(_messages(items))
    if context:
        most = settings.max_output_tokens
        reserved = min(MOST_RESERVED, context // 4) if isinstance(most, str) else min(most, context // 2)
        turns = _newest(turns, context - reserved - _tokens([system, options.get("tools")]))
        if not isinstance(most, str) and most > context - _tokens([system, options.get("tools"), turns]):
            del options["max_tokens"]  # which vLLM would refuse, and the context ends the reply first
    while turns:
        yield {"model": lane, "messages": [*system, *(each for turn in turns for each in turn)], **options}
        turns = turns[math.ceil(len(turns) / 2) :]


def _options(settings: Settings) -> Json:
    options: Json = {"stream": True, "stream_options": {"include_usage": True}}
    if settings.max_output_tokens != "inf":
        options["max_tokens"] = settings.max_output_tokens
    if settings.temperature is not None:
        options["temperature"] = settings.temperature
    if settings.effort:
        options["reasoning_effort"] = settings.effort
    if settings.tools:
        choice = settings.tool_choice
        options["tools"] = [_function(structs.replace(tool, type=None)) for tool in settings.tools]
        options["tool_choice"] = _function({"name": choice.name}) if isinstance(choice, Forced) else choice
    return options


def _function(function: object) -> Json:
    return {"type": "function", "function": function}


def _messages(items: Sequence[Item]) -> list[ChatMessage]:
    """Roles alternate, and each call is followed by its output. One that has none is left out."""
    outputs = {item.call_id: item.text for item in items if isinstance(item, FunctionOutput)}
    messages: list[ChatMessage] = []
    for item in items:
        last = messages[-1] if messages else {}
        if isinstance(item, Message) and item.role != "system" and item.text:
            if last.get("role") == item.role and "tool_calls" not in last:
                last["content"] += f"\n{item.text}"
            else:
                messages.append({"role": item.role, "content": item.text})
        elif isinstance(item, FunctionCall) and item.status == "completed" and item.call_id in outputs:
            if last.get("role") != "assistant":
                messages.append(last := {"role": "assistant", "content": ""})
            call = _function({"name": item.name, "arguments": item.text or "{}"})
            last.setdefault("tool_calls", []).append({"id": item.call_id, **call})
        elif isinstance(item, FunctionOutput) and "tool_calls" in last:
            messages.append({})  # calls that come after an output are a later step
    answered: list[ChatMessage] = []
    for message in filter(None, messages):
        calls = (call["id"] for call in message.get("tool_calls", ()))
        answered += [message, *({"role": "tool", "tool_call_id": each, "content": outputs[each]} for each in calls)]
    return answered


def _turns(messages: list[ChatMessage]) -> list[Turn]:
    if not messages or messages[0]["role"] != "user":
        messages = [{"role": "user", "content": OPENING}, *messages]
    if messages[-1]["role"] == "assistant":
        messages = [*messages, {"role": "user", "content": PRODDING}]
    turns: list[Turn] = []
    for message in messages:
        if message["role"] == "user":
            turns.append([])
        turns[-1].append(message)
    return turns


def _newest(turns: list[Turn], room: float) -> list[Turn]:
    """A quarter of the room is freed at a time, so that the engine's cache of the start serves many turns."""
    sizes, step = [_tokens(turn) for turn in turns], max(room / 4, 1)
    excess, dropped = math.ceil((sum(sizes) - room) / step) * step, 0
    while excess > 0 and dropped < len(turns) - 1:
        excess -= sizes[dropped]
        dropped += 1
    return turns[dropped:]


def _tokens(value: object) -> float:
    return len(msgspec.json.encode(value)) / BYTES_PER_TOKEN
