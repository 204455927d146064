"""Keeping an index still while Python copies arrays that the library only lends."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Gate:
    """Any number of changes may be inside `with gate` at once, and the library orders them. `closed` excludes them."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._changing: list[int] = []
        self._closing = 0

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._condition:
            # A signal handler may run in the middle of its own thread's change, and must not wait for that.
            self._condition.wait_for(lambda: self._closing == 0 or thread in self._changing)
            self._changing.append(thread)

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._changing.remove(threading.get_ident())
            self._condition.notify_all()

    @contextmanager
    def closed(self) -> Iterator[None]:
        """Waits for the other threads' changes, and holds up new ones."""
        thread = threading.get_ident()
        with self._condition:
            self._closing += 1
            try:
                self._condition.wait_for(lambda: all(other == thread for other in self._changing))
            finally:
                self._closing -= 1
                self._condition.notify_all()
            yield
