"""A conversation's items, in order."""

from gateway.conversation.items import FunctionCall, FunctionOutput, Item
from gateway.conversation.protocol import refusal

# Past either, the oldest items are forgotten. The first is more than most contexts hold.
MAX_CHARACTERS = 2**20
MAX_ITEMS = 1000
ROOT = "root"  # as a `previous_item_id`, the start


class History:
    def __init__(self) -> None:
        self.items: list[Item] = []

    @property
    def size(self) -> int:
        return sum(len(item.text) for item in self.items)

    def find(self, item_id: str) -> Item:
        for item in reversed(self.items):
            if item.id == item_id:
                return item
        raise refusal(f"The conversation has no item {item_id[:80]!r}.", "item_not_found")

    def before(self, item: Item) -> str | None:
        at = self.items.index(item) if item in self.items else 0
        return self.items[at - 1].id if at else None

    def add(self, item: Item, after: Item | None = None) -> None:
        """At the end, if `after` is not there."""
        self._insert(self.items.index(after) + 1 if after in self.items else len(self.items), item)

    def create(self, item: Item, previous_id: str | None) -> None:
        """Add what a client has sent."""
        if any(each.id == item.id for each in self.items):
            raise refusal(f"The conversation already has an item {item.id!r}. Leave out `id`, or send another.")
        calls = (each.call_id for each in self.items if isinstance(each, FunctionCall))
        if isinstance(item, FunctionOutput) and item.call_id not in calls:
            raise refusal(f"The conversation has no function call with the call_id {item.call_id!r}.")
        if previous_id == ROOT:
            self._insert(0, item)
        else:
            self.add(item, self.find(previous_id) if previous_id else None)

    def _insert(self, at: int, item: Item) -> None:
        self.items.insert(at, item)
        size = self.size
        while len(self.items) > MAX_ITEMS or (size > MAX_CHARACTERS and len(self.items) > 1):
            size -= len(self.items.pop(0).text)
