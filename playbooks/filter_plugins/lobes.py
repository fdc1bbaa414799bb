"""The order of hosts, and the filters of templates/, so that a task prints the same bytes as `lobesctl render`."""

from typing import Any

from lobesctl.batches import batches
from lobesctl.rendering.templates import FILTERS


class FilterModule:
    def filters(self) -> dict[str, Any]:
        return FILTERS | {"batches": batches}
