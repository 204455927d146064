"""Arrow record batches, by the PyCapsule interface."""

from typing import Any, Literal, Protocol, Self, TypeAlias

from . import _checks, _native
from ._buffer import Buffer
from ._memory import KINDS, Kind
from ._resources import Resources, or_default

ARROW_CPU = 1
ARROW_PINNED = 3


class _HostBatch(Protocol):
    def __arrow_c_array__(self) -> Any: ...


class _DeviceBatch(Protocol):
    def __arrow_c_device_array__(self) -> Any: ...


ArrowBatch: TypeAlias = _HostBatch | _DeviceBatch


def capsules_of(batch: ArrowBatch) -> tuple[object, object]:
    export = getattr(batch, "__arrow_c_device_array__", None) or getattr(batch, "__arrow_c_array__", None)
    if export is None:
        raise TypeError(
            f"batch must be an Arrow record batch, such as a table's to_batches() gives, not {type(batch).__name__}"
        )
    schema, array = export()
    return schema, array


class Batch:
    """An Arrow record batch in this library's memory. A host batch goes to pyarrow by `pyarrow.record_batch`."""

    _data: _native.Batch
    _buffer: Buffer | None
    _resources: Resources

    def __init__(self) -> None:
        raise TypeError("a Batch comes from Batch.pack(), Batch.from_buffer() or Index.search_batch()")

    @classmethod
    def _of(cls, data: _native.Batch, buffer: Buffer | None, resources: Resources) -> Self:
        batch = cls.__new__(cls)
        batch._data, batch._buffer, batch._resources = data, buffer, resources
        return batch

    @classmethod
    def pack(
        cls, batch: ArrowBatch, *, kind: Kind = "device", device: int = 0, resources: Resources | None = None
    ) -> Self:
        """Copies a batch, with its schema, into one new buffer."""
        resources = or_default(resources)
        place = _checks.choice(kind, KINDS, "kind"), _checks.gpu(device)
        packed = _native.batch_pack(resources._handle, capsules_of(batch), *place)
        return cls.from_buffer(Buffer._of_bytes(resources, packed))

    @classmethod
    def from_buffer(cls, buffer: Buffer) -> Self:
        """The batch that was packed in `buffer`, or in one that it copies or shares. Its columns are not copied."""
        _checks.instance(buffer, Buffer, "buffer").synchronize()
        return cls._of(_native.batch_view(buffer._part(), buffer), buffer, buffer._memory.resources)

    @property
    def buffer(self) -> Buffer:
        """The buffer that holds a packed batch. The results of a search have none."""
        if self._buffer is None:
            raise AttributeError("the results of a search are in no one buffer; Batch.pack() puts them in one")
        return self._buffer

    @property
    def device(self) -> int | Literal["cpu"]:
        """The GPU whose device or managed memory holds the columns."""
        device_type, device = self._data.place()
        return "cpu" if device_type in (ARROW_CPU, ARROW_PINNED) else device

    def to_host(self) -> Self:
        """The batch in ordinary memory: itself if it is there, and otherwise a copy."""
        return self if self._data.place()[0] == ARROW_CPU else self.pack(self, kind="host", resources=self._resources)

    def __len__(self) -> int:
        return self._data.rows()

    def __repr__(self) -> str:
        return f"<nearside.Batch rows={len(self)} device={self.device!r}>"

    def __arrow_c_schema__(self) -> object:
        return self._data.schema()

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        if self.device != "cpu":
            raise BufferError("the batch is on a GPU; to_host() makes a copy that the host can read")
        return self._data.schema(), self._data.array()

    def __arrow_c_device_array__(self, requested_schema: object = None, **kwargs: object) -> tuple[object, object]:
        if unknown := [name for name, value in kwargs.items() if value is not None]:
            raise NotImplementedError(f"these keywords are not supported: {', '.join(unknown)}")
        return self._data.schema(), self._data.device_array()
