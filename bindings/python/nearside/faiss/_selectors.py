"""Selectors and search parameters."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _abi, _checks, _native, _options
from .._checks import INT64_MIN
from .._errors import InvalidArgumentError
from .._operands import Array
from .._selectors import Selector
from . import _arrays
from ._arrays import Pointer
from ._object import Fixed, Object, Settings, lacking, positive

Candidates = Callable[[], NDArray[np.int64]]


class IDSelector(Object):
    """A set of ids. A subclass with its own `is_member` is asked about each id of the index, before each call."""

    def is_member(self, id: int) -> bool:
        return id in self._selector(lambda: np.array([id], np.int64))

    def _selector(self, candidates: Candidates) -> Selector:
        """The set as it is now. It need only be right about the ids that `candidates` gives."""
        if type(self).is_member is IDSelector.is_member:
            return self._build(candidates)
        return Selector.ids([id for id in candidates().tolist() if self.is_member(id)])

    def _build(self, candidates: Candidates) -> Selector:
        raise TypeError("a subclass of IDSelector must define is_member")


class IDSelectorAll(IDSelector):
    def _build(self, candidates: Candidates) -> Selector:
        return ~Selector.range(0, 0)


class IDSelectorRange(IDSelector):
    imin: int
    imax: int
    # A promise that allows a quicker search, and which a search here does not need.
    assume_sorted: bool

    def __init__(self, imin: int, imax: int, assume_sorted: bool = False) -> None:
        self.imin, self.imax = _checks.integer(imin, "imin", INT64_MIN), _checks.integer(imax, "imax", INT64_MIN)
        self.assume_sorted = assume_sorted

    def _build(self, candidates: Candidates) -> Selector:
        return Selector.range(self.imin, self.imax)


class IDSelectorBatch(IDSelector):
    """Takes an array of ids, or their number and a `swig_ptr`. They are copied."""

    def __init__(self, n: int | Array, indices: Pointer | None = None) -> None:
        count: Any = n
        self._ids = Selector.ids(
            _arrays.ids(n) if indices is None else _arrays.pointed(indices, count, np.int64, "ids")
        )

    def _build(self, candidates: Candidates) -> Selector:
        return self._ids


class IDSelectorArray(IDSelector):
    """Like IDSelectorBatch, but an int64 array is borrowed, and read at each call."""

    def __init__(self, n: int | Array, ids: Pointer | None = None) -> None:
        count: Any = n
        self._ids = _arrays.ids(n) if ids is None else _arrays.pointed(ids, count, np.int64, "ids")

    def _build(self, candidates: Candidates) -> Selector:
        return Selector.ids(self._ids)


class IDSelectorBitmap(IDSelector):
    """Takes bytes with a bit for each id, lowest first, or their number and a `swig_ptr`. They are borrowed."""

    def __init__(self, n: int | NDArray[np.uint8], bitmap: Pointer | None = None) -> None:
        given: Any = n
        pointer = _arrays.swig_ptr(given) if bitmap is None else bitmap
        # Programs often give the number of bits. No id past the array is selected either way.
        size = _checks.instance(pointer, Pointer, "bitmap")._array.size
        count = size if bitmap is None else min(_checks.integer(given, "n"), size)
        self._bits = _arrays.pointed(pointer, count, np.uint8, "bitmap")

    def _build(self, candidates: Candidates) -> Selector:
        return Selector._of(_native.select_bits(len(self._bits), self._bits.ctypes.data), self._bits)


class PyCallbackIDSelector(IDSelector):
    def __init__(self, callback: Callable[[int], object]) -> None:
        self._callback = callback

    def is_member(self, id: int) -> bool:
        return bool(self._callback(id))


class IDSelectorNot(IDSelector):
    sel: IDSelector

    def __init__(self, sel: IDSelector) -> None:
        self.sel = _checks.instance(sel, IDSelector, "sel")

    def _build(self, candidates: Candidates) -> Selector:
        return ~self.sel._selector(candidates)


class _Pair(IDSelector):
    lhs: IDSelector
    rhs: IDSelector

    def __init__(self, lhs: IDSelector, rhs: IDSelector) -> None:
        self.lhs, self.rhs = _checks.instance(lhs, IDSelector, "lhs"), _checks.instance(rhs, IDSelector, "rhs")


class IDSelectorAnd(_Pair):
    def _build(self, candidates: Candidates) -> Selector:
        return self.lhs._selector(candidates) & self.rhs._selector(candidates)


class IDSelectorOr(_Pair):
    def _build(self, candidates: Candidates) -> Selector:
        return self.lhs._selector(candidates) | self.rhs._selector(candidates)


class IDSelectorXOr(_Pair):
    def _build(self, candidates: Candidates) -> Selector:
        return self.lhs._selector(candidates) ^ self.rhs._selector(candidates)


def selector_of(given: IDSelector | Array, candidates: Candidates) -> Selector:
    return given._selector(candidates) if isinstance(given, IDSelector) else Selector.ids(_arrays.ids(given))


_FREE = "faiss_SearchParameters_free"


class SearchParameters(Settings):
    sel: IDSelector | None = None

    # The kind of index that reads the other settings.
    _applies_to = ""

    def _make(self, selector: _native.Handle | None) -> _native.Handle:
        return _native.parameters_new(selector, 0)

    def _inner(self) -> "SearchParameters | None":
        return None


class SearchParametersIVF(SearchParameters):
    nprobe: int = 1
    max_codes: int = 0
    max_lists_num: int = 0
    ensure_topk_full: bool = False
    max_empty_result_buckets = Fixed(0)
    quantizer_params = Fixed(None)

    _applies_to = "IVF"

    def _make(self, selector: _native.Handle | None) -> _native.Handle:
        limits = _checks.integer(self.nprobe, "nprobe", 1), _checks.integer(self.max_codes, "max_codes")
        made = _abi.make("faiss_SearchParametersIVF_new_with", _FREE, selector, *limits)
        if most := _checks.integer(self.max_lists_num, "max_lists_num"):
            _abi.run("faiss_SearchParametersIVF_set_max_lists_num", made, most)
        if self.ensure_topk_full:
            _abi.run("faiss_SearchParametersIVF_set_ensure_topk_full", made, 1)
        return made


class IVFPQSearchParameters(SearchParametersIVF):
    polysemous_ht = Fixed(0)
    scan_table_threshold: int = 0


class SearchParametersHNSW(SearchParameters):
    efSearch: int = 16
    check_relative_distance = Fixed(True)
    bounded_queue = Fixed(True)

    _applies_to = "HNSW"

    def _make(self, selector: _native.Handle | None) -> _native.Handle:
        return _abi.make("faiss_SearchParametersHNSW_new_with", _FREE, selector, positive(self.efSearch, "efSearch"))


class SearchParametersPreTransform(SearchParameters):
    index_params: SearchParameters | None = None

    def _inner(self) -> SearchParameters | None:
        return self.index_params


class IndexRefineSearchParameters(SearchParameters):
    k_factor: float = 1.0
    base_index_params: SearchParameters | None = None

    _applies_to = "Refine"

    def _inner(self) -> SearchParameters | None:
        return self.base_index_params


def options_of(
    params: SearchParameters | None, kinds: Callable[[], set[str]], candidates: Candidates
) -> tuple[_native.Options, Selector | None]:
    """The options of a search of an index with layers of `kinds`, and the selector to keep alive during it."""
    options, selector, innermost = _native.Options(), None, None
    seen: list[SearchParameters] = []
    while params is not None:
        if _checks.instance(params, SearchParameters, "params") in seen:
            raise InvalidArgumentError("params contains itself")
        if params._applies_to and params._applies_to not in kinds():
            raise InvalidArgumentError(f"params is a {type(params).__name__}, which does not apply to this index")
        if params.sel is not None:
            own = _checks.instance(params.sel, IDSelector, "sel")._selector(candidates)
            selector = own if selector is None else selector & own
        if isinstance(params, IndexRefineSearchParameters):
            options.k_factor = k_factor(params.k_factor).value
        seen.append(params)
        innermost, params = params, params._inner()
    if innermost is not None:
        options.parameters = innermost._make(None if selector is None else selector._handle)
    return options, selector


def k_factor(value: float) -> ctypes.c_float:
    if not 1 <= _checks.real(value, "k_factor") <= _options.MOST_K_FACTOR:
        lacking(f"k_factor = {value}; it must be from 1 to {_options.MOST_K_FACTOR}")
    return ctypes.c_float(value)
