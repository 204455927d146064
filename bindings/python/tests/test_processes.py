import numpy as np
import pytest
from support import in_another_process, mixed_batch

import nearside


def sent(share, path):
    path.write_bytes(bytes(share))
    return path


def test_two_processes_share_a_slice_of_a_buffer(gpu, tmp_path):
    buffer = nearside.Buffer.copy_of(np.arange(100, dtype=np.int32))
    with buffer[10:20].share() as share:
        assert in_another_process("increment_buffer", sent(share, tmp_path / "share")) == list(range(10, 20))
    assert buffer.to_numpy().tolist() == [i + (10 <= i < 20) for i in range(100)]
    with pytest.raises(nearside.InvalidArgumentError, match="closed"):
        bytes(share)


def test_two_processes_share_a_record_batch(gpu, tmp_path):
    batch = mixed_batch().slice(3, 30)
    with nearside.Batch.pack(batch).buffer.share() as packed, nearside.write_arrow_ipc(batch).share() as stream:
        seen = in_another_process("read_batches", sent(packed, tmp_path / "packed"), sent(stream, tmp_path / "stream"))
    assert seen == [gpu, batch.to_pydict(), batch.to_pydict()]


def test_two_processes_share_one_copy_of_a_million_vectors(gpu, tmp_path):
    count, dim = 1_000_000, 256
    rows = np.random.default_rng(2).integers(-128, 128, (count, dim), np.int8)
    resources = nearside.Resources()
    index = nearside.Index(dim, device=gpu, resources=resources)
    index.add(rows)
    size = resources.statistics().device.live_by_purpose["rows"]
    queries = rows[::62_500]
    np.save(tmp_path / "queries.npy", queries)
    distances, ids = index.search(queries, 10)
    with index.share() as share:
        seen = in_another_process("search_index", sent(share, tmp_path / "share"), tmp_path / "queries.npy")
    print(f"index: {size:,} bytes; the second process added {seen['added']:,} ({seen['added'] / size:.2%})")
    assert ids[:, 0].tolist() == list(range(0, count, 62_500))
    assert (seen["len"], seen["ids"], seen["distances"]) == (count, ids.tolist(), distances.tolist())
    assert seen["refused"]
    assert size >= count * dim * 4
    assert seen["added"] < size / 10


def test_damaged_bytes_are_refused(gpu, tmp_path):
    with nearside.Buffer(1000).share() as share:
        assert in_another_process("open_damaged", sent(share, tmp_path / "share")) == {"opened": [], "whole": 1000}


def test_a_share_does_not_open_in_its_own_process(flat_on_gpu):
    for shared in (nearside.Buffer(1000), flat_on_gpu):
        with shared.share() as share, pytest.raises(nearside.InvalidArgumentError, match="process"):
            type(shared).open_shared(bytes(share))


@pytest.mark.parametrize("opener", [nearside.Buffer, nearside.Index])
def test_what_is_no_share_is_refused(opener):
    with pytest.raises(nearside.InvalidArgumentError):
        opener.open_shared(bytes(200))
    with pytest.raises(TypeError):
        opener.open_shared(200)


def test_host_memory_cannot_be_shared():
    for unshared in (nearside.Buffer(8, kind="host"), nearside.Index(4, device="cpu")):
        with pytest.raises(nearside.UnsupportedError):
            unshared.share()


def test_a_process_may_exit_while_daemon_threads_search():
    assert in_another_process("exit_while_searching") == "left"
