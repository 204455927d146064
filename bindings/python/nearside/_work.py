"""Ordering one operation among the streams that use its arrays."""

from collections.abc import Sequence
from types import TracebackType
from typing import Self

from . import _events, _memory, _streams
from ._errors import Error, reword
from ._events import Event
from ._memory import CPU, KINDS, Memory
from ._operands import Operand
from ._resources import Resources
from ._streams import Stream


def wait_for(operand: Operand, resources: Resources) -> None:
    """Blocks until the work that is queued on an array has finished."""
    for stream in operand.streams():
        Event(resources._handle, operand.device, stream).wait()
    if operand.memory is not None:
        for event in tuple(operand.memory.pending):
            event.wait()
            operand.memory.pending.discard(event)


def order_before(operand: Operand, resources: Resources, device: int, stream: int) -> tuple[Event, ...]:
    """Makes `stream` wait for the work on an array, and returns this package's events among that work."""
    for other in operand.streams():
        if (operand.device, other) != (device, stream):
            Event(resources._handle, operand.device, other).precede(device, stream)
    ours = () if operand.memory is None else tuple(operand.memory.pending)
    for event in ours:
        event.precede(device, stream)
    return ours


class Work:
    """Within this context an operation may be queued on `stream`; its arrays are kept alive until it has finished.

    With no stream given it takes that of the first array that has one, or else the legacy stream, and the arrays' other
    streams wait for it. On the CPU the host waits for the arrays, and `stream` is only passed on, to order pinned ones.
    """

    def __init__(
        self, resources: Resources, device: int, stream: Stream | None, operands: Sequence[Operand], *kept: object
    ) -> None:
        self.resources = resources
        self.device = device
        # The Python name of the vectors, for the library's messages.
        self.argument: str | None = None
        self.stream = None if stream is None else _streams.handle_of(stream)
        self._kept: list[object] = [stream, operands, kept]
        self._touched: list[tuple[Memory, tuple[Event, ...]]] = []
        self._followers: set[int] = set()
        self._done: Event | None = None
        _events.release()
        if device == CPU:
            for operand in operands:
                wait_for(operand, resources)
            return
        if self.stream is None:
            theirs = [other for operand in operands if operand.device == device for other in operand.streams()]
            self.stream = theirs[0] if theirs else _streams.LEGACY
            self._followers = set(theirs) - {self.stream}
        for operand in operands:
            earlier = order_before(operand, resources, device, self.stream)
            if operand.memory is not None and operand.memory.device != CPU:
                self._touched.append((operand.memory, earlier))

    def keep(self, kept: object) -> None:
        self._kept.append(kept)

    def touch(self, memory: Memory) -> None:
        """Makes later operations on new memory follow this one."""
        self._touched.append((memory, ()))

    def allocate(self, nbytes: int) -> Memory:
        """Device memory that the operation may write."""
        memory = _memory.allocate(self.resources, nbytes, KINDS["device"], self.device, pooled=True)
        earlier = tuple(memory.pending)
        for event in earlier:
            event.precede(self.device, self.stream or _streams.LEGACY)
        self._touched.append((memory, earlier))
        return memory

    def wait(self) -> None:
        """After the context: waits for the operation."""
        if self._done is not None:
            self._done.wait()
            _events.release_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self.argument is not None and isinstance(error, Error):
            reword(error, self.argument)
        if self.stream is None or self.device == CPU:
            return
        # Even a call that failed may have queued a part of its work.
        try:
            self._done = Event(self.resources._handle, self.device, self.stream)
        except Error:
            if error is None:
                raise
            return
        _events.hold([self._done], self._kept)
        for memory, earlier in self._touched:
            memory.pending.add(self._done)
            memory.pending.difference_update(earlier)
        for follower in self._followers:
            self._done.precede(self.device, follower)
