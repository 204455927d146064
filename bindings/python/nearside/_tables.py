"""Arrow tables and columns as Parquet gives them, converted to one record batch that the library reads."""

import importlib
import sys
from typing import Any, Protocol, TypeAlias

from . import _checks
from ._batch import ArrowBatch, capsules_of
from ._errors import InvalidArgumentError


class _Stream(Protocol):
    def __arrow_c_stream__(self) -> Any: ...


ArrowData: TypeAlias = ArrowBatch | _Stream


def _is_vector_type(pa: Any, kind: Any) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)))


def _vector_column(pa: Any, schema: Any) -> str:
    names: list[str] = [field.name for field in schema if _is_vector_type(pa, field.type)]
    fixed = [name for name in names if pa.types.is_fixed_size_list(schema.field(name).type)]
    # Token ids are lists too, so floats come before integers.
    floats = [name for name in names if pa.types.is_floating(schema.field(name).type.value_type)]
    if len(found := fixed or floats or names) != 1:
        raise InvalidArgumentError(f"vector_column is needed, since the lists of numbers are {names}")
    return found[0]


def _column(data: Any, name: str, argument: str) -> Any:
    if data.schema.names.count(name) != 1:
        raise InvalidArgumentError(f"{argument} is {name!r}; the columns are {data.schema.names}")
    return data.column(name)


def _whole(pa: Any, column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _vectors(pa: Any, column: Any, name: str, dim: int) -> Any:
    if not _is_vector_type(pa, column.type):
        raise InvalidArgumentError(f"the column {name!r} holds {column.type}; it must hold lists of numbers")
    element = column.type.value_type
    if element not in (pa.float32(), pa.float16(), pa.int8(), pa.uint8()):
        element = pa.float32()
    elif pa.types.is_fixed_size_list(column.type):
        return _whole(pa, column)
    compute = importlib.import_module("pyarrow.compute")
    lengths = compute.list_value_length(column)
    if (row := compute.index(compute.not_equal(lengths, dim).fill_null(True), True).as_py()) >= 0:
        fault = f"has {lengths[row]} elements, not {dim}" if lengths[row].is_valid else "is null"
        raise InvalidArgumentError(f"row {row} of the column {name!r} {fault}")
    values = compute.list_flatten(column).cast(element, safe=False)
    return pa.FixedSizeListArray.from_arrays(_whole(pa, values), dim)


def _as_batch(data: ArrowData, dim: int, vector_column: str | None, id_column: str | None) -> tuple[Any, str | None]:
    """Returns a record batch and its vector column. A batch that pyarrow does not hold on the host is left as it is."""
    pa: Any = sys.modules.get("pyarrow")
    if hasattr(data, "__arrow_c_array__") or hasattr(data, "__arrow_c_device_array__"):
        if pa is None or not isinstance(data, pa.RecordBatch) or not data.is_cpu:
            return data, vector_column
    elif hasattr(data, "__arrow_c_stream__"):
        pa = importlib.import_module("pyarrow")
        data = data if isinstance(data, pa.Table) else pa.RecordBatchReader.from_stream(data).read_all()
    else:
        raise TypeError(f"batch must be an Arrow record batch or table, not {type(data).__name__}")
    table: Any = data
    name = _vector_column(pa, table.schema) if vector_column is None else vector_column
    columns = {name: _vectors(pa, _column(table, name, "vector_column"), name, dim)}
    if id_column is not None:
        ids = _whole(pa, _column(table, id_column, "id_column"))
        if not pa.types.is_integer(ids.type):
            raise InvalidArgumentError(f"the column {id_column!r} holds {ids.type}; ids must be integers")
        try:
            columns[id_column] = ids.cast(pa.int64())
        except pa.ArrowInvalid as error:
            raise InvalidArgumentError(f"the column {id_column!r} has an id that is no int64: {error}") from None
    return pa.record_batch(columns), name


def export(
    data: ArrowData, dim: int, vector_column: str | None, id_column: str | None
) -> tuple[tuple[object, object], tuple[str | None, str | None]]:
    """The capsules of one batch of vectors of `dim` elements, and the names of its two columns."""
    for column, name in (vector_column, "vector_column"), (id_column, "id_column"):
        if column is not None:
            _checks.text(column, name)
    batch, vector_column = _as_batch(data, dim, vector_column, id_column)
    return capsules_of(batch), (vector_column, id_column)
