"""The three limits of a key: open requests, requests in the last minute, and tokens today."""

import math
from collections import deque

from contract.keys import LimitedKey
from gateway.errors import ApiError

MINUTE, DAY = 60, 86_400
PROMPT_REFUSALS = 10  # in one second. Further ones are slowed, or a flood of them would delay every other key.


class Allowance:
    """What one key has taken at this gateway. It outlives a reload, so the limits come with each request."""

    __slots__ = ("_admitted", "_refusals", "_second", "open")

    def __init__(self) -> None:
        self.open = 0
        self._admitted: deque[float] = deque()  # the times of the last minute's requests
        self._second = self._refusals = 0

    def take(self, limits: LimitedKey, tokens: int, now: float, epoch: float) -> dict[str, str]:
        """Admit a request and return its reply's headers, or raise the 429. `tokens` are those spent today.

        `now` is monotonic, so that setting the clock locks nobody out. `epoch` tells when the UTC day ends.
        """
        admitted, tomorrow = self._admitted, DAY - epoch % DAY
        while admitted and admitted[0] <= now - MINUTE:
            admitted.popleft()
        if (most := limits.tokens_per_day) is not None and tokens >= most:
            reached, wait = f"has used its {most} tokens for today (UTC)", tomorrow
        elif (most := limits.requests_per_minute) is not None and len(admitted) >= most:
            reached, wait = f"may send {most} requests a minute", admitted[-most] + MINUTE - now
        elif (most := limits.concurrent) is not None and self.open >= most:
            reached, wait = f"may have {most} open at once", 1
        else:
            self.open += 1
            if limits.requests_per_minute is not None:
                admitted.append(now)
            return self._headers(limits, tokens, now, tomorrow)
        seconds = math.ceil(wait)
        message = f"This key {reached}. Retry in {seconds} s, or ask the owner to raise that in lobes_client_keys."
        headers = self._headers(limits, tokens, now, tomorrow) | {"Retry-After": str(seconds)}
        raise ApiError(429, "rate_limit_exceeded", message, headers)

    def floods(self, now: float) -> bool:
        """Note a refusal, and say whether it should be slowed."""
        if int(now) != self._second:
            self._second, self._refusals = int(now), 0
        self._refusals += 1
        return self._refusals > PROMPT_REFUSALS

    def _headers(self, limits: LimitedKey, tokens: int, now: float, tomorrow: float) -> dict[str, str]:
        admitted, headers = self._admitted, {}
        for unit, most, used, until_whole in (
            ("requests", limits.requests_per_minute, len(admitted), admitted[-1] + MINUTE - now if admitted else 0),
            ("tokens", limits.tokens_per_day, tokens, tomorrow if tokens else 0),
        ):
            if most is not None:
                headers[f"x-ratelimit-limit-{unit}"] = str(most)
                headers[f"x-ratelimit-remaining-{unit}"] = str(max(most - used, 0))
                headers[f"x-ratelimit-reset-{unit}"] = _go_duration(until_whole)
        return headers


def _go_duration(seconds: float) -> str:
    minutes, seconds = divmod(math.ceil(round(seconds, 3)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes}m{seconds}s" if hours else f"{minutes}m{seconds}s" if minutes else f"{seconds}s"
