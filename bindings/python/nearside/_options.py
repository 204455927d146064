"""The options of index calls."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeAlias

from . import _abi, _checks, _native
from ._errors import InvalidArgumentError
from ._selectors import Filter, Selector

Progress: TypeAlias = Callable[[str, int, int], object]
Where: TypeAlias = Selector | Filter | Sequence[Filter | None]

MOST_K = 2**24
MOST_K_FACTOR = 1_000_000


class Deadline:
    """One timeout for several calls."""

    def __init__(self, timeout: float | None) -> None:
        self._end = None if timeout is None else time.monotonic() + _checks.real(timeout, "timeout")

    def left(self) -> float | None:
        return None if self._end is None else self._end - time.monotonic()


def check_callable(progress: Progress | None) -> None:
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be callable, not {type(progress).__name__}")


def plain(timeout: float | None) -> _native.Options:
    options = _native.Options()
    options.timeout_ns = _checks.nanoseconds(timeout)
    return options


def reporting(progress: Progress | None, timeout: float | None, threads: set[int]) -> _native.Options:
    """Options that run Python at each round, so that Ctrl-C works. `threads` tracks those inside the callback."""
    check_callable(progress)

    def report(stage: str, done: int, total: int) -> None:
        try:
            threads.add(threading.get_ident())
            if progress is not None:
                progress(stage, done, total)
        finally:
            threads.discard(threading.get_ident())

    options = plain(timeout)
    options.progress = report
    return options


def for_search(
    queries: int,
    where: Where | None,
    nprobe: int | None,
    k_factor: int | None,
    ef_search: int | None,
    timeout: float | None,
) -> _native.Options:
    """The caller keeps `where` alive, since a selector's mask is only borrowed."""
    options = plain(timeout)
    selector = None
    if isinstance(where, Selector):
        selector = where._handle
    elif isinstance(where, Filter):
        options.filters = [where._handle]
    elif isinstance(where, Sequence):
        each = [None if one is None else _checks.instance(one, Filter, "an entry of where")._handle for one in where]
        if len(each) != queries:
            raise InvalidArgumentError(f"where has {len(each)} filters for {queries} queries")
        options.filters = each
    elif where is not None:
        raise TypeError(f"where must be a Selector, a Filter or a sequence of filters, not {type(where).__name__}")
    if ef_search is not None:
        if nprobe is not None:
            raise InvalidArgumentError("a search takes nprobe or ef_search, not both")
        width = _checks.integer(ef_search, "ef_search", 1, _checks.INT32_MAX)
        options.parameters = _abi.make(
            "faiss_SearchParametersHNSW_new_with", "faiss_SearchParameters_free", selector, width
        )
    elif selector is not None or nprobe is not None:
        probes = 0 if nprobe is None else _checks.integer(nprobe, "nprobe", 1)
        options.parameters = _native.parameters_new(selector, probes)
    if k_factor is not None:
        options.k_factor = _checks.integer(k_factor, "k_factor", 1, MOST_K_FACTOR)
    return options
