"""Choosing an index."""

import ctypes
from dataclasses import dataclass

import numpy as np

from . import _abi, _checks
from ._errors import InvalidArgumentError
from ._findings import Footprint
from ._index import Index, Metric
from ._operands import Array
from ._options import MOST_K
from ._placement import Device
from ._resources import Resources


class _Need(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("rows", ctypes.c_int64),
        ("k", ctypes.c_int64),
        ("recall", ctypes.c_double),
        ("memory_bytes", ctypes.c_uint64),
    )


class _Advice(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("description", ctypes.c_char * 128),
        ("nprobe", ctypes.c_size_t),
        ("rerank_factor", ctypes.c_double),
        ("recall", ctypes.c_double),
        ("device_bytes", ctypes.c_uint64),
        ("host_bytes", ctypes.c_uint64),
    )


@dataclass(frozen=True, kw_only=True)
class Advice:
    """An index, with first settings that are None where it lacks them, and a recall that enough probes reach."""

    description: str
    nprobe: int | None
    k_factor: int | None
    recall: float
    footprint: Footprint


def advise(
    rows: int,
    dim: int,
    recall: float,
    *,
    k: int = 10,
    memory: int | None = None,
    sample: Array | None = None,
    metric: Metric = "l2",
    device: Device = "auto",
    resources: Resources | None = None,
) -> Advice:
    """Proposes an index of `rows` vectors that takes at most `memory` bytes on its device.

    With a `sample` on the host, of 1,000 or better 100,000 vectors, the recall is measured; otherwise it is a rule of
    thumb. If no index that fits reaches `recall`, the result is the nearest, so compare the two.
    """
    like = Index(dim, metric=metric, device=device, resources=resources)
    vectors = np.ascontiguousarray(np.empty((0, dim)) if sample is None else sample, np.float32)
    if vectors.shape[1:] != (dim,):
        raise InvalidArgumentError(f"sample has the shape {vectors.shape}; it must have (n, {dim})")
    need = _Need(
        ctypes.sizeof(_Need),
        _checks.integer(rows, "rows", 1),
        _checks.integer(k, "k", 1, MOST_K),
        _checks.real(recall, "recall"),
        0 if memory is None else _checks.integer(memory, "memory", 1),
    )
    found = _Advice(ctypes.sizeof(_Advice))
    _abi.call(
        "nearside_index_advise", like._handle, ctypes.byref(need), len(vectors), vectors, ctypes.byref(found), None
    )
    return Advice(
        description=found.description.decode(),
        nprobe=found.nprobe or None,
        k_factor=int(found.rerank_factor) or None,
        recall=found.recall,
        footprint=Footprint(device_bytes=found.device_bytes, host_bytes=found.host_bytes),
    )
