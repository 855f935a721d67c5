"""Runs work on a thread pool, or on the calling thread once the interpreter has shut its pools down."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


class WorkerPool:
    """A thread pool that still does its work in a thread that outlives the main thread."""

    def __init__(self, thread_count: int, name: str) -> None:
        self._executor: Executor | None
        try:
            from concurrent.futures import ThreadPoolExecutor
        except RuntimeError:  # The module registers an exit handler, which is an error after shutdown.
            self._executor = None
        else:
            self._executor = ThreadPoolExecutor(thread_count, name)

    def run_each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `function(item)` for each of `items`, in any order. An exception cancels the calls not yet started."""
        futures: list[Future[R]] = []
        try:
            for item in items:
                if future := self._try_submit(function, item):
                    futures.append(future)
                else:
                    yield function(item)
            for future in futures:
                yield future.result()
        finally:
            for future in futures:
                future.cancel()

    def _try_submit(self, function: Callable[[T], R], item: T) -> Future[R] | None:
        try:
            return self._executor.submit(function, item) if self._executor else None
        except RuntimeError:  # The main thread has ended.
            return None
