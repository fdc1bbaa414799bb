"""What the pooling server asks of a model, and how it feeds one."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from sidecars.errors import Refusal
from sidecars.worker import Worker

Prompt = tuple[str, ...]  # a text to embed, or a query and a document
Rows = NDArray[np.float32]

BATCH = 16
MAX_PROMPTS = 16384
MIN_TOKENS = 4  # A tokenizer that has no room for its special tokens does not truncate at all.
# No token is longer. A tokenizer reads all that it is given before it truncates, so text is cut first.
MAX_TOKEN_CHARACTERS = 128


class Engine(Protocol):
    def count(self, prompts: Sequence[Prompt]) -> list[int]:
        """The tokens in each prompt."""

    def infer(self, prompts: Sequence[Prompt], max_tokens: int) -> Rows:
        """A row for each prompt, truncated to `max_tokens`: its vector, or its one logit."""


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

    characters = context * MAX_TOKEN_CHARACTERS
    clipped = [tuple(text[:characters] for text in prompt) for prompt in prompts]
    batches = [clipped[start : start + BATCH] for start in range(0, len(clipped), BATCH)]
    counts = [count for batch in batches for count in await worker.run(engine.count, batch)]
    for index, count in enumerate(counts):
        if truncate is None and (count > context or clipped[index] != prompts[index]):
            raise Refusal(
                f"This model's maximum context length is {context} tokens, and input {index} is longer. "
                "Shorten it, or set truncate_prompt_tokens to -1.",
                param="input_tokens",
            )
    rows = [await worker.run(engine.infer, batch, limit) for batch in batches]
    return Pooled(np.concatenate(rows), sum(min(count, limit) for count in counts))
