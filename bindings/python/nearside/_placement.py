"""Choosing the device, or the devices, of an index."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from . import _abi, _checks, _native
from ._memory import CPU
from ._resources import Resources

Device: TypeAlias = int | Literal["cpu", "auto"]
Layout: TypeAlias = Literal["shards", "replicas"]

AUTO = -2


def number_of(device: Device) -> int:
    if isinstance(device, str):
        return _checks.choice(device, {"cpu": CPU, "auto": AUTO}, "device")
    return _checks.gpu(device)


def distribute(index: _native.Handle, devices: Sequence[Device], layout: Layout, owner: Resources) -> _native.Handle:
    if isinstance(devices, str) or not isinstance(devices, Sequence):
        raise TypeError(f"devices must be a sequence of devices, not {type(devices).__name__}")
    count = _checks.integer(len(devices), "len(devices)", 1, 1024)
    numbers = np.array([number_of(device) for device in devices], np.int32)
    owners = np.full(count, owner._handle.address, np.uintp)
    kind = _checks.choice(layout, {"shards": 0, "replicas": 1}, "layout")
    return _abi.make("nearside_index_distribute", "faiss_Index_free", index, kind, count, numbers, owners)


def after_unpickling(device: Device) -> Device:
    """The same device if this process has it, and otherwise the best that it has."""
    return device if isinstance(device, str) or device < _native.device_count() else "auto"
