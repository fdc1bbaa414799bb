"""The memory that requests, replies and WebSocket messages hold together, and each one's share of it."""

from collections import Counter

from gateway.config.folder import Config
from gateway.errors import ApiError

MB = 2**20
UNCOUNTED = 64 * 1024  # so that large bodies never crowd out small ones


class Buffers:
    def __init__(self) -> None:
        self.held = 0
        self.by_key: Counter[str] = Counter()


class Share:
    """What one body holds. Only bytes that have arrived count: a length that is only declared costs nothing."""

    __slots__ = ("_buffers", "_config", "_key", "_size")

    def __init__(self, buffers: Buffers, config: Config, key: str) -> None:
        self._buffers, self._config, self._key, self._size = buffers, config, key, 0

    def fits(self, size: int) -> bool:
        if size <= UNCOUNTED or size <= self._size:
            return True
        buffers, settings, more = self._buffers, self._config.settings, size - self._size
        limit, of_key = settings.max_buffered_mb * MB, buffers.by_key[self._key]
        if buffers.held + more > limit:
            return False
        if of_key == self._size or not self._config.shared:
            return True
        # The bodies of one key leave room for the other keys.
        return of_key + more <= limit - min(settings.max_body_mb * MB, limit / 4)

    def hold(self, size: int) -> bool:
        """Grow or shrink to `size`, if there is room."""
        if size <= UNCOUNTED:
            size = 0
        elif not self.fits(size):
            return False
        if more := size - self._size:
            self._buffers.held += more
            self._buffers.by_key[self._key] += more
            self._size = size
        return True

    def release(self) -> None:
        self.hold(0)

    def refusal(self) -> ApiError:
        settings = self._config.settings
        message = (
            f"There is no room for this in the {settings.max_buffered_mb:g} MB that the gateway may hold at once. "
            "Retry shortly, or raise lobes_gateway.max_buffered_mb."
        )
        return ApiError(503, "buffers_full", message, {"Retry-After": str(settings.retry_after)})
