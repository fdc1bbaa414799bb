"""This host's usage. A request only adds to sums in memory, and a thread saves them."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from gateway import telemetry
from gateway.usage import database
from gateway.usage.database import Unusable
from gateway.usage.limits import DAY
from gateway.usage.rows import Account, Row, Used, rows_of, summed

SAVE_INTERVAL = 1  # seconds, which is what a gateway that is killed loses


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        # One entry an account, so a disk that stays full costs next to no memory.
        self._unsaved: defaultdict[Account, Used] = defaultdict(Used)
        self._tokens: Counter[tuple[str, str]] = Counter()  # by day and key, saved or not
        self._turn = asyncio.Lock()
        self._fault: str | None = None
        self._asked = False  # for a key's tokens, since the last exchange

    def add(self, key: str, lane: str, model: str, used: Used) -> None:
        day = today()
        self._unsaved[day, key, lane, model].add(used)
        self._tokens[day, key] += used.tokens

    def tokens_today(self, key: str) -> int:
        self._asked = True
        return self._tokens[today(), key]

    async def rows(self, since: str) -> list[Row]:
        """With those that could not be saved. Raises Unusable."""
        async with self._turn:
            stored = await asyncio.to_thread(database.exchange, self.path, [], since)
            return summed([*stored, *(row for row in rows_of(self._unsaved) if row.day >= since)])

    async def keep_saving(self) -> None:
        while True:
            await asyncio.sleep(SAVE_INTERVAL)
            if self._unsaved or self._asked:
                await self.save()

    async def save(self, within: float | None = None) -> None:
        """Also learn what has been spent today through other gateways: earlier ones, and one that still drains."""
        with suppress(TimeoutError):
            # A thread cannot be cancelled, so only the waiting for it is.
            await asyncio.wait_for(asyncio.shield(self._save()), within)

    async def _save(self) -> None:
        async with self._turn:
            batch, self._unsaved, self._asked = self._unsaved, defaultdict(Used), False
            try:
                stored = await asyncio.to_thread(database.exchange, self.path, rows_of(batch), today())
            except Unusable as fault:
                for account, used in batch.items():
                    self._unsaved[account].add(used)
                self._note(str(fault))
                return
            self._note(None)
            self._tokens = Counter()
            for row in (*stored, *rows_of(self._unsaved)):
                self._tokens[row.day, row.key] += row.input_tokens + row.output_tokens

    def _note(self, fault: str | None) -> None:
        if fault and fault != self._fault:
            telemetry.log(f"Cannot save usage in {self.path}: {fault}. It is kept in memory until this gateway stops.")
        elif self._fault and not fault:
            telemetry.log("Usage is being saved again.")
        self._fault = fault


def today() -> str:
    return _day(time.time() // DAY)


@lru_cache(maxsize=1)
def _day(number: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(number * DAY))
