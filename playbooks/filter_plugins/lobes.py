"""The filters of templates/, so that a `template` task prints the same bytes as `lobesctl render`."""

from typing import Any

from lobesctl.rendering.templates import FILTERS


class FilterModule:
    def filters(self) -> dict[str, Any]:
        return FILTERS
