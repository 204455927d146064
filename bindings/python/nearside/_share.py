"""GPU memory that other processes may open."""

from types import TracebackType
from typing import Self

from . import _native
from ._errors import InvalidArgumentError


class Share:
    """What `Buffer.share` and `Index.share` return. Send `bytes(share)` to the other processes.

    It lasts until it is closed, or until both it and what was shared are gone. By then the others must have dropped
    what they opened.
    """

    _open: tuple[_native.Handle, set[_native.Handle], object] | None

    def __init__(self) -> None:
        raise TypeError("a Share comes from Buffer.share() or Index.share()")

    @classmethod
    def _of(cls, handle: _native.Handle, shares: set[_native.Handle], owner: object) -> Self:
        # The owner holds it too, so that bytes(index.share()) does not end the share at once.
        shares.add(handle)
        share = cls.__new__(cls)
        share._open = handle, shares, owner
        return share

    def __bytes__(self) -> bytes:
        if (state := self._open) is None:
            raise InvalidArgumentError("the share is closed")
        return _native.share_bytes(state[0])

    def close(self) -> None:
        state, self._open = self._open, None
        if state is not None:
            state[1].discard(state[0])

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()
