"""CUDA events, and the objects that must stay alive until they complete."""

import contextlib
from collections import deque
from collections.abc import Iterable

from . import _native
from ._errors import Error


class Event:
    def __init__(self, resources: _native.Handle, device: int, stream: int) -> None:
        self.device = device
        self._handle = _native.event_record(resources, device, stream)

    def is_over(self) -> bool:
        """Whether the event has completed. True also if its device has failed, or is unusable after a fork."""
        try:
            return _native.event_poll(self._handle)
        except Error:
            return True

    def wait(self) -> None:
        _native.event_wait(self._handle)

    def precede(self, device: int, stream: int) -> None:
        if device == self.device:
            _native.event_precede(self._handle, stream)
        else:
            self.wait()


# Finalisers add to this at any moment, so it has no lock: each operation on a deque is atomic.
_held: deque[tuple[list[Event], object]] = deque()


def hold(events: Iterable[Event], kept: object) -> None:
    """Keeps an object alive until the events have happened, without waiting for them."""
    if waiting := [event for event in events if not event.is_over()]:
        _held.append((waiting, kept))


def release(*, everything: bool = False, wait: bool = False) -> None:
    """Drops held objects whose events have completed. Stops at the first pending one, unless `everything`."""
    for _ in range(len(_held)):
        try:
            entry = _held.popleft()
        except IndexError:
            return
        over = False
        try:
            if wait:
                with contextlib.suppress(Error):
                    for event in entry[0]:
                        event.wait()
            over = all(event.is_over() for event in entry[0])
        finally:
            if not over:
                _held.append(entry)
        if not over and not everything:
            return


def release_all(*, wait: bool = False) -> None:
    # Dropping a call's arrays can leave their memory held in turn.
    release(everything=True, wait=wait)
    release(everything=True, wait=wait)
