"""Registry: named plugins from an entry-point group and from calls, published as immutable snapshots."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib import metadata
from threading import RLock
from typing import Generic, Protocol, TypeVar

from clselect.core.settings import get_settings
from clselect.plugin.hookspecs import PROJECT
from clselect_runtime.errors import PluginError, format_unknown_name
from clselect_runtime.escaping import escape_control_characters


class PluginWarning(UserWarning):
    """A plugin failed to load or to build, and was skipped."""


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Item = TypeVar("Item", bound=_Named)


@dataclass(frozen=True, eq=False)
class Snapshot(Generic[Item]):
    """The contents of a registry at one time. Snapshots compare by identity, so they are cheap cache keys.

    Attributes:
        items: The plugins, sorted by name.
        deferred: The entry points that are not loaded, because third-party plugins are disabled.
    """

    items: Mapping[str, Item] = field(default_factory=dict)
    deferred: tuple[metadata.EntryPoint, ...] = ()

    def list_deferred_names(self) -> list[str]:
        """Return "package:name" for each deferred entry point."""
        return [f"{_get_package_name(entry_point)}:{entry_point.name}" for entry_point in self.deferred]


class Registry(Generic[Item]):
    """The plugins of one kind. Entry points load on first use.

    Args:
        kind: The noun for a plugin in messages.
        group: The entry-point group.
        load_item: Validates an object of an entry point, given its package's name, and returns the item to register.
    """

    def __init__(self, kind: str, group: str, load_item: Callable[[object, str], Item]) -> None:
        self._kind, self._group, self._load_item = kind, group, load_item
        self._lock = RLock()
        self._snapshot: Snapshot[Item] | None = None
        # A plugin may use the registry while it is being imported. Only the thread that holds the lock sees this.
        self._loading: Snapshot[Item] | None = None

    def get_snapshot(self) -> Snapshot[Item]:
        """Return the current contents, after loading the entry points that the settings allow."""
        snapshot = self._snapshot
        if snapshot is not None and not (snapshot.deferred and get_settings().third_party):
            return snapshot
        with self._lock:
            return self._loading or self._load_entry_points()

    def get_item(self, name: str) -> Item:
        """Return the plugin called `name`, or raise ValueError."""
        items = self.get_snapshot().items
        if name not in items:
            raise ValueError(format_unknown_name(self._kind, name, items))
        return items[name]

    def add_item(self, item: Item) -> None:
        """Register `item`, replacing any plugin of the same name."""
        with self._lock:
            self._set_items({**self.get_snapshot().items, item.name: item})

    def remove_item(self, name: str) -> None:
        """Remove the plugin called `name`, or raise ValueError."""
        with self._lock:
            removed = self.get_item(name)
            self._set_items({key: item for key, item in self.get_snapshot().items.items() if item is not removed})

    def _set_items(self, items: Mapping[str, Item]) -> None:
        snapshot = replace(self.get_snapshot(), items=dict(sorted(items.items())))
        if self._loading:
            self._loading = snapshot
        else:
            self._snapshot = snapshot

    def _load_entry_points(self) -> Snapshot[Item]:
        """Load the pending entry points. The result is published in one assignment, so an interrupt loses nothing."""
        previous = self._snapshot or Snapshot(deferred=tuple(metadata.entry_points(group=self._group)))
        allows_third_party = get_settings().third_party
        pending = [each for each in previous.deferred if allows_third_party or _get_package_name(each) == PROJECT]
        if previous is self._snapshot and not pending:
            return previous
        pending.sort(key=lambda each: (_get_package_name(each) != PROJECT, _get_package_name(each), each.name))
        try:
            self._loading = replace(previous, deferred=tuple(each for each in previous.deferred if each not in pending))
            problems = [problem for entry_point in pending for problem in self._load_entry_point(entry_point)]
            snapshot = self._snapshot = self._loading
            self._loading = None
        except BaseException:
            self._loading = None
            raise
        for problem in problems:  # This comes last, because a filter may turn a warning into an exception.
            warnings.warn(escape_control_characters(problem, multiline=True), PluginWarning, stacklevel=3)
        return snapshot

    def _load_entry_point(self, entry_point: metadata.EntryPoint) -> list[str]:
        """Register the object or list that `entry_point` names, and return a message for each failure."""
        package = _get_package_name(entry_point)
        prefix = f"skipped a {self._kind} plugin of entry point {entry_point.name!r} ({entry_point.value}) in {package}"
        try:
            loaded = entry_point.load()
        except (Exception, SystemExit) as error:
            return [f"{prefix}: {type(error).__name__}: {error}"]
        problems = []
        for plugin in loaded if isinstance(loaded, list | tuple) else [loaded]:
            try:
                item = self._load_item(plugin, package)
                if self.get_snapshot().items.get(item.name, item) is not item:
                    raise PluginError(f"the name {item.name!r} is already registered")
                self.add_item(item)
            except Exception as error:
                problems.append(f"{prefix}: {error}")
        return problems


def _get_package_name(entry_point: metadata.EntryPoint) -> str:
    return _get_distribution_name(entry_point.dist) if entry_point.dist else entry_point.module


@lru_cache(maxsize=64)  # Each access of `name` parses the distribution's metadata.
def _get_distribution_name(distribution: metadata.Distribution) -> str:
    return distribution.name
