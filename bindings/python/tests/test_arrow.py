import numpy as np
import pyarrow as pa
import pytest
from support import assert_nearest, mixed_batch, vector_batch

import nearside


def results_of(batch):
    return [np.array(batch[name].to_pylist()) for name in ("distances", "labels")]


@pytest.mark.parametrize("run", [(0, 40), (3, 30), (40, 0)])
def test_a_packed_batch_reads_back(kind, run):
    batch = mixed_batch().slice(*run)
    packed = nearside.Batch.pack(batch, kind=kind)
    assert (len(packed), packed.buffer.kind) == (len(batch), kind)
    assert pa.schema(packed).equals(batch.schema, check_metadata=True)
    for source in (packed, nearside.Batch.from_buffer(nearside.Buffer.copy_of(packed.buffer, kind="host"))):
        again = pa.record_batch(source.to_host())
        again.validate(full=True)
        assert again.equals(batch, check_metadata=True)


def test_columns_point_into_the_buffer_and_keep_it():
    resources = nearside.Resources()
    packed = nearside.Batch.pack(mixed_batch(), kind="host", resources=resources)
    column, other = pa.record_batch(packed)["text"], pa.record_batch(packed)["word"]
    assert 0 <= column.buffers()[2].address - packed.buffer.address < packed.buffer.nbytes
    packed.__arrow_c_array__()  # Capsules that nobody takes release their share too.
    del packed, other
    assert resources.statistics().host.live_bytes > 0
    assert column.equals(mixed_batch()["text"])
    del column
    assert resources.statistics().host.live_bytes == 0


def test_a_producer_with_no_device_interface_is_taken():
    class HostOnly:
        __arrow_c_array__ = staticmethod(mixed_batch().__arrow_c_array__)

    assert pa.record_batch(nearside.Batch.pack(HostOnly(), kind="host")).equals(mixed_batch())


def test_what_is_no_batch_is_refused():
    class Spent:
        def __arrow_c_array__(self):
            capsules = mixed_batch().__arrow_c_array__()
            pa.RecordBatch._import_from_c_capsule(*capsules)
            return capsules

    for wrong in (pa.table(mixed_batch()), Spent(), None):
        with pytest.raises(TypeError, match="batch"):
            nearside.Batch.pack(wrong, kind="host")
    with pytest.raises(nearside.InvalidArgumentError):
        nearside.Batch.from_buffer(nearside.Buffer.wrap(np.zeros(100)))


def test_the_host_is_not_given_device_memory(gpu):
    with pytest.raises(BufferError, match="to_host"):
        nearside.Batch.pack(mixed_batch()).__arrow_c_array__()


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.uint8])
def test_add_and_search_honour_offsets(device, rows, dtype):
    batch = vector_batch(rows.astype(dtype), np.arange(600) - 7)
    index = nearside.Index(16, "IDMap,Flat", device=device)
    index.add_batch(batch.slice(7, 500), id_column="id")
    results = pa.record_batch(index.search_batch(batch.slice(550, 9), 3, vector_column="vector", id_column="id"))
    results.validate(full=True)
    assert results.schema.names == ["id", "labels", "distances"]
    assert results["id"].to_pylist() == list(range(543, 552))
    assert_nearest(results_of(results), rows[550:559], rows[7:507])


def test_a_device_batch_gives_device_results(gpu, rows):
    index = nearside.Index(16, "IDMap,Flat", device=gpu)
    index.add_batch(nearside.Batch.pack(vector_batch(rows, range(600))), id_column="id")
    results = index.search_batch(nearside.Batch.pack(vector_batch(rows[:9], range(9))), 3)
    assert results.device == gpu
    assert_nearest(results_of(pa.record_batch(results.to_host())), rows[:9], rows)


def test_a_batch_is_searched_among_some_ids(flat, rows):
    results = flat.search_batch(vector_batch(rows[-9:], range(9)), 3, where=nearside.Selector.range(0, 50))
    assert_nearest(results_of(pa.record_batch(results)), rows[-9:], rows[:50])


def test_a_null_vector_is_refused_by_its_row(device):
    vectors = pa.array([[1, 2]] * 13 + [None, [3, 4]], pa.list_(pa.float32(), 2))
    index = nearside.Index(2, device=device)
    with pytest.raises(nearside.InvalidArgumentError, match=r"\b11\b"):
        index.add_batch(pa.record_batch({"vector": vectors}).slice(2))
    assert len(index) == 0


def test_an_ipc_stream_reads_back(kind):
    table = pa.Table.from_batches([mixed_batch(), mixed_batch().slice(5)])
    buffer = nearside.write_arrow_ipc(table, kind=kind)
    assert buffer.kind == kind
    assert [len(batch) for batch in nearside.read_arrow_ipc(buffer).to_batches()] == [40, 35]
    assert nearside.read_arrow_ipc(buffer).equals(table, check_metadata=True)
    assert pa.ipc.open_stream(buffer.open()).read_all().equals(table)
    packed = nearside.Batch.pack(mixed_batch(), kind=kind)
    assert nearside.read_arrow_ipc(nearside.write_arrow_ipc(packed, kind=kind)).to_batches() == [mixed_batch()]


def test_a_stream_that_is_cut_short_is_refused():
    buffer = nearside.write_arrow_ipc(mixed_batch(), kind="host")
    with pytest.raises(nearside.CorruptDataError):
        nearside.read_arrow_ipc(buffer[:-100])


@pytest.mark.parametrize(("whole", "damaged"), [(b"name", b"\xffame"), (b"\1\x40\0\0\0", b"\1\x04\0\0\0")])
def test_a_stream_with_a_damaged_schema_is_refused(whole, damaged):
    """The column's name, and the width of its signed integers."""
    stream = nearside.write_arrow_ipc(pa.record_batch({"name": [7]}), kind="host").to_numpy().tobytes()
    with pytest.raises(nearside.CorruptDataError):
        nearside.read_arrow_ipc(nearside.Buffer.wrap(stream.replace(whole, damaged, 1)))
