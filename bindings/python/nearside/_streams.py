"""Other libraries' CUDA streams, as integer handles."""

import sys
from typing import Any, Protocol, TypeAlias

LEGACY = 0
# DLPack and __cuda_array_interface__ forbid 0, and give the legacy stream this name.
LEGACY_IN_PROTOCOLS = 1


class _Standard(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class _Torch(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class _CuPy(Protocol):
    @property
    def ptr(self) -> int: ...


Stream: TypeAlias = _Standard | _Torch | _CuPy


def from_protocol(stream: int | None) -> int:
    return LEGACY if stream is None or stream == LEGACY_IN_PROTOCOLS else int(stream)


def handle_of(stream: Any) -> int:
    """The cudaStream_t of a stream object. A bare integer is refused: it cannot be checked or kept alive."""
    if hasattr(stream, "__cuda_stream__"):
        answer = stream.__cuda_stream__
        return from_protocol(int((answer() if callable(answer) else answer)[1]))
    if hasattr(stream, "cuda_stream"):
        return from_protocol(stream.cuda_stream)
    if hasattr(stream, "ptr") and hasattr(stream, "wait_event"):
        return from_protocol(stream.ptr)
    raise TypeError(
        f"stream must be a stream of PyTorch, CuPy or Numba, or have __cuda_stream__; it is {type(stream).__name__}"
    )


def torch_stream(device: int) -> int | None:
    """PyTorch's current stream, if the program uses PyTorch on a GPU."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return None
    return from_protocol(torch.cuda.current_stream(device).cuda_stream)
