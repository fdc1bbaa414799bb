"""Usage as it is summed, stored and reported."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, structs

Account = tuple[str, str, str, str]  # day, key, lane and model


class Used(Struct, gc=False):
    requests: int = 0
    input_tokens: int = 0  # with the cached ones
    cached_tokens: int = 0
    output_tokens: int = 0
    audio_seconds: float = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def add(self, more: "Used | Row") -> None:
        self.requests += more.requests
        self.input_tokens += more.input_tokens
        self.cached_tokens += more.cached_tokens
        self.output_tokens += more.output_tokens
        self.audio_seconds += more.audio_seconds


class Row(Struct, frozen=True):
    day: str  # YYYY-MM-DD, in UTC
    key: str
    lane: str
    model: str
    requests: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    audio_seconds: float


class Report(Struct, frozen=True, kw_only=True):
    """The body of `GET /usage`."""

    object: Literal["lobes.usage"] = "lobes.usage"
    data: list[Row]


def rows_of(accounts: dict[Account, Used]) -> list[Row]:
    return [Row(*account, *structs.astuple(used)) for account, used in accounts.items()]


def summed(rows: Iterable[Row]) -> list[Row]:
    """One row an account, in order."""
    accounts: dict[Account, Used] = {}
    for row in rows:
        accounts.setdefault((row.day, row.key, row.lane, row.model), Used()).add(row)
    merged = rows_of(dict(sorted(accounts.items())))
    return [structs.replace(row, audio_seconds=round(row.audio_seconds, 3)) for row in merged]
