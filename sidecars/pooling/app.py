"""The pooling routes."""

import base64
import secrets
import time
from typing import Annotated, Literal

import msgspec
import numpy as np
from aiohttp import web
from msgspec import Meta, Struct

from sidecars import server
from sidecars.errors import Refusal
from sidecars.pooling.engine import Engine, Pooled, Prompt, pool

Texts = str | list[str]


class Ask(Struct, frozen=True, kw_only=True):
    model: str | None = None
    truncate_prompt_tokens: int | None = None


class Embed(Ask, frozen=True, kw_only=True):
    input: str | list[str | int | list[int]]
    dimensions: Annotated[int, Meta(ge=1)] | None = None
    encoding_format: Literal["float", "base64"] | None = None


class Rerank(Ask, frozen=True, kw_only=True):
    query: str
    documents: Texts
    top_n: Annotated[int, Meta(ge=0)] | None = None


class Score(Ask, frozen=True, kw_only=True):
    """vLLM takes either pair of names."""

    text_1: Texts | None = None
    text_2: Texts | None = None
    queries: Texts | None = None
    documents: Texts | None = None


class Pooling(Struct, frozen=True):
    engine: Engine
    name: str
    context: int

    async def embeddings(self, request: web.Request) -> web.Response:
        ask = server.decode(await request.read(), Embed)
        inputs = [ask.input] if isinstance(ask.input, str) else ask.input
        prompts: list[Prompt] = [(text,) for text in inputs if isinstance(text, str)]
        if len(prompts) < len(inputs):
            raise Refusal("Send text: the ids of another tokenizer mean nothing to this model.", param="input")
        pooled = await self._pool(request, ask, prompts)
        width = pooled.rows.shape[1]
        if ask.dimensions and ask.dimensions > width:
            raise Refusal(f"{self.name} has {width} dimensions; ask for that many or fewer.", param="dimensions")
        vectors = pooled.rows[:, : ask.dimensions]
        vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)).astype("<f4")
        packed = ask.encoding_format == "base64"
        data = [
            {
                "index": index,
                "object": "embedding",
                "embedding": base64.b64encode(row).decode() if packed else row.tolist(),
            }
            for index, row in enumerate(vectors)
        ]
        return self._reply("embd", pooled, object="list", created=int(time.time()), data=data)

    async def rerank(self, request: web.Request) -> web.Response:
        ask = server.decode(await request.read(), Rerank)
        documents = _listed(ask.documents)
        pooled = await self._pool(request, ask, [(ask.query, document) for document in documents])
        scores = _scores(pooled)
        results = [
            {"index": index, "document": {"text": documents[index]}, "relevance_score": scores[index]}
            for index in sorted(range(len(scores)), key=lambda index: -scores[index])[: ask.top_n or None]
        ]
        return self._reply("score", pooled, results=results)

    async def score(self, request: web.Request) -> web.Response:
        ask = server.decode(await request.read(), Score)
        queries = _listed(ask.queries if ask.text_1 is None else ask.text_1)
        documents = _listed(ask.documents if ask.text_2 is None else ask.text_2)
        if len(queries) == 1:
            queries = queries * len(documents)
        if not queries or len(queries) != len(documents):
            raise Refusal("Input lengths must be either 1:1, 1:N or N:N: send them as text_1 and text_2.")
        pooled = await self._pool(request, ask, list(zip(queries, documents, strict=True)))
        data = [{"index": index, "object": "score", "score": score} for index, score in enumerate(_scores(pooled))]
        return self._reply("score", pooled, object="list", created=int(time.time()), data=data)

    async def _pool(self, request: web.Request, ask: Ask, prompts: list[Prompt]) -> Pooled:
        if ask.model and ask.model != self.name:
            raise Refusal(f"The model `{ask.model}` does not exist. Use {self.name}.", param="model", status=404)
        return await pool(request.app[server.WORKER], self.engine, prompts, self.context, ask.truncate_prompt_tokens)

    def _reply(self, prefix: str, pooled: Pooled, **fields: object) -> web.Response:
        usage = {"prompt_tokens": pooled.tokens, "total_tokens": pooled.tokens}
        body = {"id": f"{prefix}-{secrets.token_hex(8)}", "model": self.name, **fields, "usage": usage}
        return web.Response(body=msgspec.json.encode(body), content_type="application/json")


def create_app(engine: Engine, task: Literal["embed", "rerank"], name: str, context: int) -> web.Application:
    pooling = Pooling(engine, name, context)
    if task == "embed":
        sample: Prompt = ("Ready?",)
        routes = [web.post("/v1/embeddings", pooling.embeddings)]
    else:
        sample = ("Ready?", "Ready.")
        routes = [web.post("/v1/rerank", pooling.rerank), web.post("/v1/score", pooling.score)]
    app = server.application(name, context, lambda worker: pool(worker, engine, [sample], context, -1))
    app.add_routes(routes)
    return app


def _listed(texts: Texts | None) -> list[str]:
    return [texts] if isinstance(texts, str) else texts or []


def _scores(pooled: Pooled) -> list[float]:
    """The sigmoid of each logit, so that a threshold carries over to the reranker of a GPU card."""
    scores: list[float] = np.exp(-np.logaddexp(0, -pooled.rows[:, 0].astype(np.float64))).tolist()
    return scores
