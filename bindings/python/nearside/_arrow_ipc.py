"""Arrow's IPC stream format in buffers, through pyarrow."""

import importlib
import io
from typing import Any

import numpy as np

from . import _checks
from ._batch import Batch
from ._buffer import Buffer
from ._errors import CorruptDataError
from ._memory import Kind
from ._resources import Resources

# pyarrow makes many small writes, and each write to a GPU waits for it.
_GATHERED_BYTES = 1 << 20


def _pyarrow() -> Any:
    return importlib.import_module("pyarrow")


def write_arrow_ipc(
    data: object, *, kind: Kind = "device", device: int = 0, resources: Resources | None = None
) -> Buffer:
    """Writes a record batch or a table, as an IPC stream, to a new buffer of just its size."""
    pa = _pyarrow()
    table = pa.table(data.to_host() if isinstance(data, Batch) else data)

    def write(sink: object) -> None:
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)

    counter = pa.MockOutputStream()
    write(counter)
    buffer = Buffer(counter.size(), kind=kind, device=device, resources=resources)
    with io.BufferedWriter(buffer.open(), _GATHERED_BYTES) as file:
        write(file)
    return buffer


def read_arrow_ipc(buffer: Buffer) -> Any:
    """Copies the IPC stream at the start of `buffer` to the host, as a checked `pyarrow.Table` of its batches."""
    pa = _pyarrow()
    stream = _checks.instance(buffer, Buffer, "buffer").to_numpy().reshape(-1).view(np.uint8)
    try:
        table = pa.ipc.open_stream(pa.py_buffer(stream)).read_all()
        table.validate(full=True)
    except (ValueError, NotImplementedError, OSError) as error:
        raise CorruptDataError(f"buffer does not hold an Arrow IPC stream: {error}") from error
    return table
