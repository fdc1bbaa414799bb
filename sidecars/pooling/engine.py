"""What the pooling server asks of a model, and how it feeds one."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from sidecars.errors import Refusal
from sidecars.worker import Urgency, Worker

Prompt = tuple[str, ...]  # a text to embed, or a query and a document
Rows = NDArray[np.float32]

BATCH_PROMPTS = 16
BATCH_TOKENS = 2048  # with padding; it sets the model's memory, and how long others wait for their turn
SHORT_CHARACTERS = 200
MAX_PROMPTS = 16384
MIN_TOKENS = 4  # A tokenizer that has no room for its special tokens does not truncate at all.
# No token is longer. A tokenizer reads all that it is given before it truncates, so text is cut first.
MAX_TOKEN_CHARACTERS = 128


class Engine(Protocol):
    def shorten(self, text: str, tokens: int) -> str:
        """The start of a text, with that many of its tokens, or all if it has fewer."""

    def count(self, prompts: Sequence[Prompt]) -> list[int]:
        """The tokens in each prompt."""

    def infer(self, prompts: Sequence[Prompt], max_tokens: int) -> Rows:
        """A row for each prompt, truncated to `max_tokens`: its vector, or its one logit."""


class Measured(Struct, frozen=True):
    prompt: Prompt
    tokens: int


class Pooled(Struct, frozen=True):
    rows: Rows
    tokens: int


async def pool(worker: Worker, engine: Engine, prompts: list[Prompt], context: int, truncate: int | None) -> Pooled:
    """Checks every prompt before it runs any. `truncate` is vLLM's: a number of tokens, or -1 for the context."""
    if not 1 <= len(prompts) <= MAX_PROMPTS:
        raise Refusal(f"Send from 1 to {MAX_PROMPTS} texts; this request has {len(prompts)}.")
    limit = context if truncate in (None, -1) else truncate
    if not MIN_TOKENS <= limit <= context:
        raise Refusal(f"Truncate to -1, or to {MIN_TOKENS} to {context} tokens.", param="truncate_prompt_tokens")

    size = sum(len(text) or 1 for prompt in prompts for text in prompt)
    urgency = Urgency.SHORT if size <= SHORT_CHARACTERS else Urgency.LONG
    characters = context * MAX_TOKEN_CHARACTERS

    # Cached, so that a query is read and held once, however many documents it is paired with.
    @cache
    def shorten(text: str) -> str:
        # One token more than fits, so that the count still shows an overflow.
        return engine.shorten(text[:characters], limit + 1) if len(text) > limit else text

    measured: list[Measured] = []
    for start in range(0, len(prompts), BATCH_PROMPTS):
        for each in await worker.run(urgency, _measure, engine, shorten, prompts[start : start + BATCH_PROMPTS]):
            index = len(measured)
            if truncate is None and (each.tokens > context or max(map(len, prompts[index])) > characters):
                raise Refusal(
                    f"This model's maximum context length is {context} tokens, and input {index} is longer. "
                    "Shorten it, or set truncate_prompt_tokens to -1.",
                    param="input_tokens",
                )
            measured.append(Measured(each.prompt, min(each.tokens, limit)))
    rows = [await worker.run(urgency, engine.infer, batch, limit) for batch in _batches(measured)]
    return Pooled(np.concatenate(rows), sum(each.tokens for each in measured))


def _measure(engine: Engine, shorten: Callable[[str], str], prompts: list[Prompt]) -> list[Measured]:
    shortened = [tuple(map(shorten, prompt)) for prompt in prompts]
    return list(map(Measured, shortened, engine.count(shortened)))


def _batches(measured: list[Measured]) -> Iterator[list[Prompt]]:
    batch: list[Prompt] = []
    longest = 0
    for each in measured:
        longest = max(longest, each.tokens)
        if batch and (len(batch) == BATCH_PROMPTS or (len(batch) + 1) * longest > BATCH_TOKENS):
            yield batch
            batch, longest = [], each.tokens
        batch.append(each.prompt)
    yield batch
