"""A thread-safe and interrupt-safe wrapper of `cachetools.LRUCache`."""

from collections.abc import Hashable, MutableMapping
from threading import RLock
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class LruCache(Generic[K, V]):
    """A cache of the `max_size` most recently used entries, for keys that `functools.lru_cache` cannot derive."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._entries: MutableMapping[K, V] = {}  # The first `put` creates the LRUCache.
        self._lock = RLock()

    def get(self, key: K) -> V | None:
        """Return the value of `key` and mark it as used, or return None if it is absent."""
        with self._lock:
            try:
                return self._entries[key]  # LRUCache.get would hash the key once more.
            except KeyError:
                return None

    def put(self, key: K, value: V) -> V:
        """Store and return `value`, evicting the least recently used entry if the cache is full."""
        from cachetools import LRUCache  # Deferred to keep `import clselect` fast.

        with self._lock:
            if not self._entries:
                self._entries = LRUCache(self._max_size)
            try:
                self._entries[key] = value
            except BaseException:
                # A KeyboardInterrupt can leave the data, order and size of an LRUCache inconsistent.
                self._entries = {}
                raise
        return value

    def __len__(self) -> int:
        return len(self._entries)
