"""What tuning and estimating an index give."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The settings that `Index.tune` found, each None if the index lacks it, and what a search took with them."""

    nprobe: int | None
    ef_search: int | None
    k_factor: int | None
    recall: float
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Footprint:
    device_bytes: int
    host_bytes: int
