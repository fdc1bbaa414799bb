"""The real coding agents, and an engine that has each of them run one shell command."""

import json
from pathlib import Path

from aiohttp import web

from tests.support.fake_engine import STREAM, event, named
from tests.support.real_engines import cached, install

PACKAGES = {
    "claude": "@anthropic-ai/claude-code@2.1.358",
    "codex": "@openai/codex@0.177.3",
    "opencode": "opencode-ai@1.19.5",
}
SHELLS = {"Bash": "command", "exec_command": "cmd", "bash": "command"}  # each agent's tool, and its argument


def installed(agent) -> Path:
    """The folder that holds its program."""

    def make(folder):
        install("npm", "install", "--no-audit", "--no-fund", "--prefix", folder, PACKAGES[agent])

    return cached(f"{agent}-{PACKAGES[agent].rpartition('@')[2]}", make) / "node_modules/.bin"


def shell_of(body):
    names = (tool.get("function", tool).get("name") for tool in body.get("tools", ()))
    return next((name for name in names if name in SHELLS), None)


def running(command):
    """A lane's script. It calls the agent's shell once, and then lets the engine speak."""

    async def script(request, answer):
        body = await request.json()
        tool = shell_of(body)
        if not tool or '"call_1"' in await request.text():
            return await answer(request)
        arguments = json.dumps({SHELLS[tool]: command} | ({"description": "Read it"} if tool == "bash" else {}))
        return web.Response(body=CALLS[request.path](body["model"], tool, arguments), headers=STREAM)

    return script


def _chat(model, tool, arguments):
    call = {"index": 0, "id": "call_1", "type": "function", "function": {"name": tool, "arguments": arguments}}
    choices = [{"delta": {"role": "assistant", "tool_calls": [call]}}, {"delta": {}, "finish_reason": "tool_calls"}]
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": model}
    return b"".join(event(head | {"choices": [{"index": 0, **choice}]}) for choice in choices) + b"data: [DONE]\n\n"


def _responses(model, tool, arguments):
    call = {"id": "fc_1", "type": "function_call", "call_id": "call_1", "name": tool, "arguments": arguments}
    response = {"id": "resp_1", "object": "response", "model": model, "status": "completed", "output": [call]}
    return (
        named("response.created", response=response | {"status": "in_progress", "output": []})
        + named("response.output_item.done", item=call, output_index=0)
        + named("response.completed", response=response)
    )


def _messages(model, tool, arguments):
    counted = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "chatcmpl-1", "type": "message", "role": "assistant", "model": model, "usage": counted}
    call = {"type": "tool_use", "id": "call_1", "name": tool, "input": {}}
    return (
        named("message_start", message=message | {"content": []})
        + named("content_block_start", content_block=call, index=0)
        + named("content_block_delta", delta={"type": "input_json_delta", "partial_json": arguments}, index=0)
        + named("content_block_stop", index=0)
        + named("message_delta", delta={"stop_reason": "tool_use"}, usage=counted)
        + named("message_stop")
    )


CALLS = {"/v1/chat/completions": _chat, "/v1/responses": _responses, "/v1/messages": _messages}
