"""Prepared features, kept in memory up to a limit."""

from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor
from torch.utils.data import get_worker_info

Entry = tuple[Tensor, ...]


class FeatureCache:
    """Keeps what it is asked for until `limit` bytes are taken, and evicts nothing.

    Each epoch reads everything once, in a new order, so no entry is more worth keeping than another. A forked
    data-loader worker shares the entries of its parent. It adds none, or each worker would hold its own copies.
    """

    def __init__(self, limit: float) -> None:
        self.limit, self.size, self.full = limit, 0, limit == 0
        self._entries: dict[Hashable, Entry] = {}

    def get(self, key: Hashable, make: Callable[[], Entry]) -> Entry:
        """The entry, which the caller must not change."""
        if (entry := self._entries.get(key)) is None:
            entry = make()
            size = sum(x.untyped_storage().nbytes() for x in entry)
            self.full = self.full or self.size + size > self.limit
            if not self.full and get_worker_info() is None:
                self._entries[key] = entry
                self.size += size
        return entry

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that is spawned starts empty."""
        return FeatureCache, (self.limit,)
