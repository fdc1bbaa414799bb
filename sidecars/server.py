"""What the three sidecars share: their arguments, /health, /v1/models, JSON bodies and the life of the process."""

import argparse
import asyncio
import logging
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
from aiohttp import web

from sidecars.errors import Refusal, errors_as_json
from sidecars.worker import Worker

Body = TypeVar("Body")

MAX_JSON_BYTES = 64 * 2**20
WORKER = web.AppKey("worker", Worker)


def parser(name: str, description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(f"python -m {name}", description=description, allow_abbrev=False)
    arguments.add_argument("--model", required=True, help="a Hugging Face repository")
    arguments.add_argument("--host", default="127.0.0.1")
    arguments.add_argument("--port", type=int, required=True)
    return arguments


def application(name: str, context: int, warm_up: Callable[[Worker], Awaitable[object]]) -> web.Application:
    """An app that starts to listen only once `warm_up`, a real inference, has passed."""
    worker = Worker()
    model = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "lobes", "max_model_len": context}

    async def health(_: web.Request) -> web.Response:
        worker.check()
        return web.Response()

    async def models(_: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [model]})

    async def start(_: web.Application) -> None:
        await warm_up(worker)

    app = web.Application(middlewares=[errors_as_json], client_max_size=MAX_JSON_BYTES)
    app[WORKER] = worker
    app.on_startup.append(start)
    app.add_routes([web.get("/health", health), web.get("/v1/models", models)])
    return app


def audio_headers(seconds: float) -> dict[str, str]:
    """For the gateway's usage. A header, since a reply may be plain text or sound."""
    return {"X-Lobes-Audio-Seconds": f"{seconds:.3f}"}


def decode(text: bytes | str, kind: type[Body]) -> Body:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.ValidationError as error:
        raise Refusal(f"{error}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refusal(f"Send a JSON object in UTF-8 ({error}).") from None


def serve(app: web.Application, host: str, port: int) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    asyncio.run(_serve(runner(app), host, port))
    if app[WORKER].lost.is_set():
        sys.exit("Exiting after a CUDA error: only a new process can use the GPU again.")


def runner(app: web.Application) -> web.AppRunner:
    # The gateway logs each request, and its probes would bury the lines that explain a failure.
    return web.AppRunner(app, handler_cancellation=True, access_log=None)


async def _serve(running: web.AppRunner, host: str, port: int) -> None:
    await running.setup()
    try:
        ending = asyncio.create_task(running.app[WORKER].lost.wait())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, ending.cancel)
        await web.TCPSite(running, host, port).start()
        logging.info("Ready on %s:%d", host, port)
        await asyncio.wait([ending])
    finally:
        await running.cleanup()
