"""The one thread that a model runs on."""

import asyncio
import logging
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from sidecars.errors import Refusal

log = logging.getLogger(__name__)

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

# torch, NeMo and cuda-python raise different types for these, some of them a bare RuntimeError.
CUDA_ERROR = re.compile(r"\bCUDA\b|CUDA_ERROR|cudaError|cuBLAS|cuDNN|cuFFT", re.IGNORECASE)


class Worker:
    """Runs inferences in order of arrival, off the event loop.

    Callers hand over one bounded piece at a time. So a long job takes turns with short ones,
    and ends at the next piece once its caller has hung up.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "engine")
        self.lost = asyncio.Event()

    def check(self) -> None:
        if self.lost.is_set():
            raise Refusal("The lane had a CUDA error and is restarting. Try again shortly.", status=503)

    async def run(self, infer: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        self.check()
        loop = asyncio.get_running_loop()

        # The verdict is made on the thread, because a caller that has hung up never sees the exception.
        def guarded() -> Result:
            try:
                return infer(*arguments)
            except Refusal:
                raise
            except Exception as error:
                log.exception("Inference failed")
                if CUDA_ERROR.search(str(error)):
                    loop.call_soon_threadsafe(self.lost.set)
                cause = f"{type(error).__name__}: {error}".splitlines()[0]
                raise Refusal(f"The model failed ({cause}). `lobesctl logs` shows more.", status=500) from error

        return await loop.run_in_executor(self._thread, guarded)
