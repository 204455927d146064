"""Devices, budgets and statistics."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from . import _checks, _events, _native

_MEMORIES = {"device": 0, "pinned": 1, "host": 2}
_PURPOSES = ("rows", "ids", "filters", "scratch", "staging", "buffers")
_UNLIMITED = 2**64 - 1


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    name: str
    compute_capability: tuple[int, int]
    multiprocessors: int
    total_bytes: int
    l2_bytes: int
    shared_bytes_per_block: int


@dataclass(frozen=True, kw_only=True)
class MemoryStatistics:
    """The bytes of one kind of memory. The purposes are rows, ids, filters, scratch, staging and buffers."""

    budget: int | None
    live_bytes: int
    peak_bytes: int
    live_by_purpose: Mapping[str, int]
    peak_by_purpose: Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """Peaks and counts cover the life of the resources, and all that uses them."""

    device: MemoryStatistics
    pinned: MemoryStatistics
    host: MemoryStatistics
    queries: int
    batches: int
    merged_calls: int
    largest_batch: int
    queued_ns: int
    refused_calls: int
    survivors: int
    slow_path_queries: int
    stack_overflows: int


@dataclass(frozen=True, kw_only=True)
class IndexStatistics:
    """The storage of one index, and the work done on it. Dead rows were removed or replaced, but are still stored."""

    rows: int
    dead_rows: int
    segments: int
    changes: int
    merges: int
    merged_rows: int
    merges_put_off: int


def device_count() -> int:
    """The number of usable GPUs: 0 with no driver, and in a build without CUDA."""
    return _native.device_count()


def device_info(device: int = 0) -> DeviceInfo:
    """Describes a GPU without setting it up."""
    name, major, minor, multiprocessors, total, l2, shared = _native.device_facts(_checks.gpu(device))
    return DeviceInfo(
        name=name,
        compute_capability=(major, minor),
        multiprocessors=multiprocessors,
        total_bytes=total,
        l2_bytes=l2,
        shared_bytes_per_block=shared,
    )


def _memory_statistics(budget: int, live: int, peak: int, purposes: list[tuple[int, int]]) -> MemoryStatistics:
    return MemoryStatistics(
        budget=None if budget == _UNLIMITED else budget,
        live_bytes=live,
        peak_bytes=peak,
        live_by_purpose={name: purposes[i][0] for i, name in enumerate(_PURPOSES)},
        peak_by_purpose={name: purposes[i][1] for i, name in enumerate(_PURPOSES)},
    )


class Resources:
    """The streams and memory of every GPU, under budgets in bytes. It touches no device until one is used."""

    def __init__(
        self, *, device_budget: int | None = None, pinned_budget: int | None = None, host_budget: int | None = None
    ) -> None:
        self._handle = _native.resources_new()
        self._converters: dict[tuple[int, str], _native.Handle | None] = {}
        self.set_budget("device", device_budget)
        self.set_budget("pinned", pinned_budget)
        self.set_budget("host", host_budget)

    @staticmethod
    def default() -> "Resources":
        """The resources used when none are given. They start with no budget."""
        return _DEFAULT

    def set_budget(self, memory: Literal["device", "pinned", "host"], nbytes: int | None) -> None:
        """Sets a hard limit, or with None lifts it. One below what is in use is refused."""
        limit = _UNLIMITED if nbytes is None else _checks.integer(nbytes, "the budget")
        _events.release_all()
        _native.resources_set_budget(self._handle, _checks.choice(memory, _MEMORIES, "memory"), limit)

    def statistics(self) -> Statistics:
        """Reads the statistics without waiting for any search."""
        _events.release_all()
        device, pinned, host, counts = _native.resources_statistics(self._handle)
        return Statistics(
            device=_memory_statistics(*device),
            pinned=_memory_statistics(*pinned),
            host=_memory_statistics(*host),
            **counts,
        )

    def trim(self) -> None:
        """Frees the scratch and staging memory that no call is using."""
        _events.release_all()
        _native.resources_trim(self._handle)

    def context(self, device: int = 0) -> int:
        """The CUcontext in use: the GPU's primary context, as in PyTorch, CuPy and Numba."""
        return _native.resources_context(self._handle, _checks.gpu(device))

    def synchronize(self, device: int = 0) -> None:
        """Waits for all work on a GPU, whichever library queued it."""
        _native.resources_synchronize(self._handle, _checks.gpu(device))
        _events.release_all()

    def allocated_bytes(self, device: int = 0) -> int:
        """The size of the device and managed buffers that these resources hold on a GPU."""
        _events.release_all()
        return _native.resources_allocated(self._handle, _checks.gpu(device))[0]

    def free_bytes(self, device: int = 0) -> int:
        """What CUDA reports as free on a GPU, which all processes share."""
        _events.release_all()
        return _native.resources_allocated(self._handle, _checks.gpu(device))[1]


_DEFAULT = Resources()


def or_default(resources: Resources | None) -> Resources:
    return _DEFAULT if resources is None else _checks.instance(resources, Resources, "resources")
