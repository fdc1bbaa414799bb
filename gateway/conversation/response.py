"""One response: the model writes, and the voice follows it a clause behind."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from gateway.conversation import prompt
from gateway.conversation.errands import Errands, Function, ToolCall
from gateway.conversation.history import MAX_CHARACTERS, History
from gateway.conversation.outbox import Outbox, error_of
from gateway.conversation.output import Output
from gateway.conversation.protocol import Json, Settings, new_id
from gateway.conversation.script import Clauses, Thoughts
from gateway.errors import ApiError
from gateway.telemetry import bug
from gateway.usage.counts import Usage

INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}  # by finish_reason


class Response:
    def __init__(
        self, lane: str, settings: Settings, history: History, outbox: Outbox, errands: Errands, described: Json
    ) -> None:
        self.id = new_id("resp")
        self.output = Output(self.id, history, outbox)
        self.prompted = self.done = False
        self._lane, self._settings, self._described = lane, settings, described
        self._history, self._outbox, self._errands = history, outbox, errands
        self._steps: asyncio.Queue[str | ToolCall | None] = asyncio.Queue()  # None ends them
        self._usage, self._finish_reason = Usage(), ""
        self._tasks: list[asyncio.Task[None]] = []

    def start(self, ready: Callable[[], Awaitable[None]], ended: Callable[[], None]) -> None:
        self._outbox.put("response.created", response=self._describe("in_progress", None))
        self._tasks.append(task := asyncio.create_task(self._run(ready)))
        task.add_done_callback(lambda _: ended())

    def cancel(self, reason: str) -> None:
        self._end("cancelled", reason=reason)

    def fail(self, error: ApiError) -> None:
        self._end("failed", error=error_of(error))

    def _end(self, status: str, **details: object) -> None:
        """Each task is cancelled at once, so that none takes another step. That frees the model and the voice."""
        if self.done:
            return
        self.done = True
        for task in self._tasks:
            task.cancel()
        self.output.close("completed" if status == "completed" else "incomplete")
        response = self._describe(status, {"type": status, **details} if details else None)
        self._outbox.put("response.done", response=response | {"usage": self._used()})

    async def _run(self, ready: Callable[[], Awaitable[None]]) -> None:
        await ready()
        self.prompted = True
        try:
            async with asyncio.TaskGroup() as group:
                self._tasks += group.create_task(self._write()), group.create_task(self._deliver())
        except ExceptionGroup as faults:
            error = first if isinstance(first := faults.exceptions[0], ApiError) else bug(first)
            self._outbox.error(error)
            self.fail(error)
        else:
            if reason := INCOMPLETE.get(self._finish_reason):
                self._end("incomplete", reason=reason)
            else:
                self._end("completed")

    async def _write(self) -> None:
        items, aloud = self._history.items, self._settings.modality == "audio"
        self.output.follows = items[-1] if items else None
        requests = prompt.requests(items, self._settings, self._lane, self._errands.context_of(self._lane))
        thoughts, clauses, written = Thoughts(), Clauses(), 0

        def show(text: str, *, last: bool = False) -> None:
            for step in [*clauses.feed(text), *(clauses.rest() if last else ())] if aloud else filter(None, [text]):
                self._steps.put_nowait(step)

        async with aclosing(self._errands.chat(self._lane, requests)) as chunks:
            async for chunk in chunks:
                self._usage = chunk.usage or self._usage
                for choice in chunk.choices or ():
                    self._finish_reason = choice.finish_reason or self._finish_reason
                    if choice.delta is None:
                        continue
                    show(thoughts.without(choice.delta.content or ""))
                    written += len(choice.delta.content or "")
                    for call in choice.delta.tool_calls or ():
                        show("", last=True)
                        self._steps.put_nowait(call)
                        written += len((call.function and call.function.arguments) or "")
                if written > MAX_CHARACTERS:
                    self._finish_reason = "length"
                    break
        show(thoughts.rest(), last=True)
        self._steps.put_nowait(None)

    async def _deliver(self) -> None:
        while (step := await self._steps.get()) is not None:
            if isinstance(step, ToolCall):
                function = step.function or Function()
                self.output.call(step.index, step.id, function.name or "", function.arguments or "")
            elif self._settings.modality == "audio":
                await self.output.say(step, await self._errands.speak(step, self._settings))
            else:
                await self.output.write(step)

    def _describe(self, status: str, details: Json | None) -> Json:
        output = [item.describe() for item in self.output.items]
        state = {"status": status, "status_details": details, "output": output}
        return {
            "id": self.id,
            "object": "realtime.response",
            **state,
            **self._settings.of_response(),
            **self._described,
        }

    def _used(self) -> Json:
        """The model's tokens. Speech is counted in seconds, which GET /usage has."""
        used = self._usage.used()
        read, written = used.input_tokens, used.output_tokens
        return {
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
            "input_token_details": {"text_tokens": read, "audio_tokens": 0, "cached_tokens": used.cached_tokens},
            "output_token_details": {"text_tokens": written, "audio_tokens": 0},
        }
