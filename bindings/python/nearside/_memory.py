"""One allocation, shared by a buffer and its views, and the work that is using it."""

import contextlib
import sys
from collections.abc import Callable
from typing import Literal, TypeAlias

from . import _events, _native, _streams
from ._errors import Error, InvalidArgumentError, OutOfMemoryError, OverBudgetError
from ._events import Event
from ._resources import Resources

Kind: TypeAlias = Literal["device", "pinned", "managed", "host"]

KIND_NAMES: tuple[Kind, ...] = ("device", "pinned", "managed", "host")
KINDS: dict[str, int] = {name: number for number, name in enumerate(KIND_NAMES)}
CPU = -1


class Memory:
    def __init__(self, resources: Resources, handle: _native.Handle, owner: object = None) -> None:
        self.device = CPU
        self.resources = resources
        self.handle = handle
        self.owner = owner
        # Events of this package's queued operations. A new operation waits for them, then replaces them.
        self.pending: set[Event] = set()
        # Returns the current stream of the memory's owner, or of the caller that allocated it.
        self.home: Callable[[], int] | None = None
        # The streams of other libraries that were given the memory, if those are sure to outlive it.
        self.guests: set[int] = set()
        self.has_unknown_guests = False
        self.shares: set[_native.Handle] = set()
        # Set once OpenGL has the memory back.
        self.released = False
        self.address, self.nbytes, kind, self.device, self.readonly = _native.buffer_facts(handle)
        self.kind = KIND_NAMES[kind]

    def require_usable(self) -> None:
        if self.released:
            raise InvalidArgumentError("the memory was released to OpenGL; acquire its object again")

    def streams(self) -> tuple[int, ...]:
        """Where other libraries may have queued work on the memory."""
        guests = tuple(self.guests)
        return guests if self.home is None else (self.home(), *guests)

    def admit(self, stream: int | None) -> None:
        """Notes that another library will use the memory on `stream`, or with None on an unknown stream."""
        if stream is not None and stream in (_streams.LEGACY, _streams.torch_stream(self.device), *self.streams()):
            if self.home is None or stream != self.home():
                self.guests.add(stream)
        else:
            self.guests.add(_streams.LEGACY)
            self.has_unknown_guests = True

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing() or self.device == CPU:
            return
        with contextlib.suppress(Error):
            if self.has_unknown_guests:
                _native.resources_synchronize(self.resources._handle, self.device)
                return
            # An owner's allocator orders the reuse of its memory after its own stream.
            streams = self.streams() if self.owner is None else tuple(self.guests)
            last = [Event(self.resources._handle, self.device, stream) for stream in streams]
            _events.hold([*self.pending, *last], (self.owner, self.handle))


def with_room(make: Callable[[], _native.Handle]) -> _native.Handle:
    """Runs an allocation, and if memory is short runs it again once queued work has let go of what it holds."""
    _events.release()
    try:
        return make()
    except (OverBudgetError, OutOfMemoryError):
        _events.release_all(wait=True)
        return make()


def placeholder(resources: Resources, device: int) -> Memory:
    """A Memory of no bytes, to order the work on an image or a pipe."""
    return allocate(resources, 0, KINDS["device"], device)


def allocate(resources: Resources, nbytes: int, kind: int, device: int, *, pooled: bool = False) -> Memory:
    """Pooled memory is allocated and freed in stream order, with no host wait.

    It is bound to a stream of the resources, since a caller's stream could be destroyed before the memory is freed.
    """
    stream = _native.resources_spare_stream(resources._handle, device) if pooled else None
    handle = with_room(lambda: _native.buffer_new(resources._handle, nbytes, kind, device, stream))
    memory = Memory(resources, handle)
    if stream is not None:
        memory.pending.add(Event(resources._handle, device, stream))
    return memory
