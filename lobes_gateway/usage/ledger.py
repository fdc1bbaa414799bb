"""This host's usage. A request only adds to sums in memory, and a thread saves them."""

import asyncio
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from lobes_contract.usage import Account, UsageRow, UsageTotals, rows_of, summed
from lobes_gateway import telemetry
from lobes_gateway.usage import database
from lobes_gateway.usage.database import Unusable
from lobes_gateway.usage.limits import DAY, charge

SAVE_INTERVAL = 1  # seconds, which is what a gateway that is killed loses


class Ledger:
    def __init__(self, path: Path, catch_up: Callable[[], None] = lambda: None) -> None:
        """`catch_up` adds the requests that have ended, and are still to be recorded."""
        self.path, self._catch_up = path, catch_up
        self._new: defaultdict[Account, UsageTotals] = defaultdict(UsageTotals)
        self._totals: defaultdict[tuple[str, str], UsageTotals] = defaultdict(UsageTotals)
        # One entry an account, so a disk that stays full costs next to no memory.
        self._unsaved: defaultdict[Account, UsageTotals] = defaultdict(UsageTotals)
        self._tokens: defaultdict[tuple[str, str], float] = defaultdict(float)  # by day and key, saved or not
        self._turn = asyncio.Lock()
        self._fault: str | None = None
        self._asked = False  # for a key's tokens, since the last exchange

    def add(self, key: str, lane: str, model: str, used: UsageTotals) -> None:
        self._new[today(), key, lane, model].add(used)

    def _settle(self) -> None:
        """Carry what requests have added into the other sums. Every reader calls this, so that requests need not."""
        self._catch_up()
        while self._new:
            account, used = self._new.popitem()
            day, key, lane, _ = account
            self._unsaved[account].add(used)
            self._tokens[day, key] += charge(used)
            self._totals[lane, key].add(used)

    def totals(self) -> dict[tuple[str, str], UsageTotals]:
        """Return the usage since this gateway started, by lane and key."""
        self._settle()
        return self._totals

    def tokens_today(self, key: str) -> int:
        self._settle()
        self._asked = True
        return round(self._tokens[today(), key])

    async def rows(self, since: str, key: str | None = None) -> list[UsageRow]:
        """Return the rows of one key or of all, saved or not. Raises Unusable."""
        async with self._turn:
            stored = await asyncio.to_thread(database.exchange, self.path, [], since, key)
            self._settle()
            unsaved = [row for row in rows_of(self._unsaved) if row.day >= since and key in (None, row.key)]
        if unsaved:
            first = bisect_left(stored, min(row.day for row in unsaved), key=lambda row: row.day)
            stored[first:] = summed([*stored[first:], *unsaved])
        return stored

    async def keep_saving(self) -> None:
        while True:
            await asyncio.sleep(SAVE_INTERVAL)
            self._settle()
            if self._unsaved or self._asked:
                await self.save()

    async def save(self, within: float | None = None) -> None:
        """Save new usage, and load today's tokens, including those of earlier gateways and one that still drains."""
        with suppress(TimeoutError):
            # A thread cannot be cancelled, so only the waiting for it is.
            await asyncio.wait_for(asyncio.shield(self._save()), within)

    async def _save(self) -> None:
        async with self._turn:
            self._settle()
            batch, self._unsaved, self._asked = self._unsaved, defaultdict(UsageTotals), False
            try:
                stored = await asyncio.to_thread(database.exchange, self.path, rows_of(batch), today())
            except Unusable as fault:
                for account, used in batch.items():
                    self._unsaved[account].add(used)
                self._note(str(fault))
                return
            self._note(None)
            self._tokens.clear()
            for row in (*stored, *rows_of(self._unsaved)):
                self._tokens[row.day, row.key] += charge(row)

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
