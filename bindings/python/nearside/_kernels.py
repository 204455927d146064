"""The caller's own CUDA code."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from . import _checks, _native, _streams
from ._errors import Error, InvalidArgumentError
from ._memory import Memory
from ._operands import Array, Operand, describe, for_ordering
from ._resources import Resources, or_default
from ._streams import Stream
from ._work import Work

_Builder: TypeAlias = Callable[[str, int, tuple[str, ...], list[bytes]], _native.Handle]


def _compiler(source: str, headers: Mapping[str, str] | None, *, relocatable: bool, distance: bool) -> _Builder:
    if not isinstance(headers, Mapping | None):
        raise TypeError(f"headers must map names to sources, not be {type(headers).__name__}")
    named = tuple(
        (_checks.text(name, "a header's name"), _checks.text(text, "a header"))
        for name, text in (headers or {}).items()
    )
    return functools.partial(_native.program_compile, _checks.text(source, "source"), distance, named, relocatable)


def _build(
    builder: _Builder, architecture: str | None, device: int, flags: Sequence[str]
) -> tuple[_native.Handle, str]:
    if isinstance(flags, str):
        raise TypeError("flags must be a sequence of strings, not one string")
    log: list[bytes] = []
    try:
        handle = builder(
            "" if architecture is None else _checks.text(architecture, "architecture"),
            _checks.gpu(device),
            tuple(_checks.text(flag, "a flag") for flag in flags),
            log,
        )
    except Error as error:
        # The message has room for only the start of the log.
        if (whole := b"".join(log).decode(errors="replace").strip()) not in str(error):
            error.add_note(whole)
        raise
    return handle, b"".join(log).decode(errors="replace")


def _axes(extent: int | Sequence[int], name: str) -> list[int]:
    lengths = extent if isinstance(extent, Sequence) else [extent]
    _checks.integer(len(lengths), f"the number of axes of {name}", 1, 3)
    return [_checks.integer(length, name, 1, 2**32 - 1) for length in [*lengths, 1, 1][:3]]


class Program:
    """CUDA C++, compiled by NVRTC for `device`, or with no GPU for an architecture such as "sm_90" or "compute_80".

    The source may include `headers` by their names, and <nearside/pipe.cuh>. `relocatable` makes an object for `link`.
    """

    def __init__(
        self,
        source: str,
        *,
        architecture: str | None = None,
        device: int = 0,
        flags: Sequence[str] = (),
        headers: Mapping[str, str] | None = None,
        relocatable: bool = False,
    ) -> None:
        compiler = _compiler(source, headers, relocatable=bool(relocatable), distance=False)
        self._handle, self._log = _build(compiler, architecture, device, flags)

    @classmethod
    def link(
        cls,
        programs: Iterable["Program"],
        *,
        architecture: str | None = None,
        device: int = 0,
        flags: Sequence[str] = (),
    ) -> Self:
        """Links relocatable programs, as machine code or PTX, into machine code. The flags are nvJitLink's."""
        handles = tuple(_checks.instance(each, Program, "an entry of programs")._handle for each in programs)
        _checks.integer(len(handles), "the number of programs", 1)
        program = cls.__new__(cls)
        linker = functools.partial(_native.program_link, handles)
        program._handle, program._log = _build(linker, architecture, device, flags)
        return program

    @classmethod
    def from_binary(cls, binary: bytes) -> Self:
        """Takes a cubin, a fatbin or PTX, such as `bytes(program)` gives."""
        program = cls.__new__(cls)
        program._handle, program._log = _native.program_load(_checks.raw_bytes(binary, "binary")), ""
        return program

    @property
    def log(self) -> str:
        """The compiler's warnings."""
        return self._log

    @property
    def kernel_names(self) -> list[str]:
        """The sorted names of its kernels, as `Kernel` takes them."""
        return [name.decode(errors="replace") for name in _native.program_kernels(self._handle)]

    def __bytes__(self) -> bytes:
        return _native.program_binary(self._handle)


class KernelArgument:
    """An image or a pipe as a kernel takes it. It keeps that alive."""

    def __init__(self, handle: _native.Handle, value: bytes, memory: Memory) -> None:
        self._handle, self._value, self._memory = handle, value, memory


@dataclass(frozen=True, kw_only=True)
class KernelInfo:
    max_threads_per_block: int
    max_shared_bytes: int
    static_shared_bytes: int
    constant_bytes: int
    local_bytes_per_thread: int
    registers_per_thread: int


class Kernel:
    """A `__global__` function of a program, on one GPU. Its name is `extern "C"`, or else mangled."""

    def __init__(self, program: Program, name: str, *, device: int = 0, resources: Resources | None = None) -> None:
        self._resources = or_default(resources)
        self._device = _checks.gpu(device)
        code = _checks.instance(program, Program, "program")._handle
        self._handle = _native.kernel_new(code, _checks.text(name, "name"), self._resources._handle, self._device)

    def info(self) -> KernelInfo:
        threads, shared, static_shared, constant, local, registers = _native.kernel_facts(self._handle)
        return KernelInfo(
            max_threads_per_block=threads,
            max_shared_bytes=shared,
            static_shared_bytes=static_shared,
            constant_bytes=constant,
            local_bytes_per_thread=local,
            registers_per_thread=registers,
        )

    def launch(
        self,
        blocks: int | Sequence[int],
        threads: int | Sequence[int],
        *arguments: Array | KernelArgument,
        shared_bytes: int = 0,
        stream: Stream | None = None,
    ) -> None:
        """Queues the kernel.

        An argument is a NumPy scalar, a contiguous array that is passed as its address, a Pipe, or the `texture()` or
        `surface()` of an Image.
        """
        shape = _axes(blocks, "blocks") + _axes(threads, "threads")
        shared_bytes = _checks.integer(shared_bytes, "shared_bytes")
        values: list[bytes | tuple[_native.Handle, bytes]] = []
        operands = []
        for position, argument in enumerate(arguments):
            if isinstance(argument, np.generic):
                values.append(argument.tobytes())
            elif isinstance(argument, KernelArgument):
                operands.append(for_ordering(argument._memory, argument))
                values.append((argument._handle, argument._value))
            else:
                operands.append(self._reachable(argument, f"argument {position}"))
                values.append(np.uint64(operands[-1].address).tobytes())
        with Work(self._resources, self._device, stream, operands) as work:
            _native.kernel_launch(self._handle, shape, shared_bytes, tuple(values), work.stream or _streams.LEGACY)

    def _reachable(self, array: Array, name: str) -> Operand:
        if isinstance(array, int | float):
            raise TypeError(f"{name} is a Python number, which has no size; pass a NumPy scalar such as numpy.int32(1)")
        operand = describe(array, self._resources, name, in_place=True)
        if operand.kind == "host" or (operand.kind == "device" and operand.device != self._device):
            raise InvalidArgumentError(f"{name} is in memory that GPU {self._device} cannot reach")
        if not operand.is_contiguous():
            raise InvalidArgumentError(f"{name} is not contiguous in C order")
        return operand


class Distance:
    """A distance for `Index.search` on a Flat index of one GPU. Less is nearer, and NaN leaves a vector out.

    The source defines `__device__ float distance(const float* query, const float* row, int d)`.
    """

    def __init__(
        self, source: str, *, device: int = 0, flags: Sequence[str] = (), resources: Resources | None = None
    ) -> None:
        program, _ = _build(_compiler(source, None, relocatable=False, distance=True), None, device, flags)
        self._handle = _native.distance_new(program, or_default(resources)._handle, device)
