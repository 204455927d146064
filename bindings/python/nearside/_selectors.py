"""Sets of ids."""

from collections.abc import Callable
from typing import Self

import numpy as np

from . import _checks, _native, _vectors
from ._checks import INT64_MIN
from ._operands import Array
from ._resources import Resources


class Selector:
    """A set of ids that never changes. Selectors combine with `&`, `|`, `^` and `~`."""

    _handle: _native.Handle
    _borrowed: object

    def __init__(self) -> None:
        raise TypeError("a Selector comes from Selector.range(), Selector.ids() or Selector.mask()")

    @classmethod
    def _of(cls, handle: _native.Handle, borrowed: object = None) -> Self:
        selector = cls.__new__(cls)
        selector._handle, selector._borrowed = handle, borrowed
        return selector

    @classmethod
    def range(cls, start: int, stop: int) -> Self:
        """The ids from `start` up to, not including, `stop`."""
        bounds = _checks.integer(start, "start", INT64_MIN), _checks.integer(stop, "stop", INT64_MIN)
        return cls._of(_native.select_range(*bounds))

    @classmethod
    def ids(cls, ids: Array) -> Self:
        """These ids, which are copied."""
        array = _vectors.id_array(ids, Resources.default())
        return cls._of(_native.select_ids(len(array), array.ctypes.data))

    @classmethod
    def mask(cls, mask: Array) -> Self:
        """Each id `i` for which the boolean `mask[i]` is true. The mask is copied."""
        array = _vectors.host_array(mask, Resources.default(), "mask")
        if len(array) > 0 and array.dtype != np.bool_:
            raise TypeError(f"mask must hold booleans, not {array.dtype}")
        bits = np.packbits(array.astype(np.bool_, copy=False), bitorder="little")
        return cls._of(_native.select_bits(len(bits), bits.ctypes.data), bits)

    def __contains__(self, id: int, /) -> bool:
        return _native.selects(self._handle, _checks.integer(id, "id", INT64_MIN))

    def __invert__(self) -> Self:
        return self._of(_native.select_not(self._handle), self._borrowed)

    def __and__(self, other: "Selector", /) -> Self:
        return self._join(_native.select_and, other)

    def __or__(self, other: "Selector", /) -> Self:
        return self._join(_native.select_or, other)

    def __xor__(self, other: "Selector", /) -> Self:
        return self._join(_native.select_xor, other)

    def _join(self, how: Callable[[_native.Handle, _native.Handle], _native.Handle], other: "Selector") -> Self:
        other = _checks.instance(other, Selector, "the other operand")
        return self._of(how(self._handle, other._handle), (self._borrowed, other._borrowed))


class Filter:
    """A selector that `Index.prepare` has evaluated for one index, and that stays on that index's device."""

    _handle: _native.Handle

    def __init__(self) -> None:
        raise TypeError("a Filter comes from Index.prepare()")

    @classmethod
    def _of(cls, handle: _native.Handle) -> Self:
        prepared = cls.__new__(cls)
        prepared._handle = handle
        return prepared
