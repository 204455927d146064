import struct

import numpy as np
import pytest
from support import assert_nearest

import nearside
from nearside import Index


def test_a_saved_index_loads_with_its_ids_and_settings(rows, device, tmp_path):
    index, stages = Index(16, "IVF4,Flat", device=device), set()
    index.train(rows)
    index.add(rows, np.arange(600) + 9)
    index.set_nprobe(4)
    index.save(tmp_path / "é.index", progress=lambda stage, *_: stages.add(stage))
    loaded = Index.load(str(tmp_path / "é.index"), device=device, progress=lambda stage, *_: stages.add(stage))
    assert (len(loaded), loaded.dim, loaded.device, stages) == (600, 16, device, {"reading", "writing"})
    distances, ids = loaded.search(rows[:20] + 9, 5)
    assert_nearest((distances, ids - 9), rows[:20] + 9, rows)


def test_a_file_with_another_metric_is_searched_and_shown(tmp_path):
    header = b"IxFl" + struct.pack("<iqqq?if", 2, 1, 0, 0, True, 2, 0)  # One vector of two, by L1.
    (tmp_path / "index").write_bytes(header + struct.pack("<Q2f", 2, 3, 4))
    index = Index.load(tmp_path / "index")
    assert index.search([[0, 0]], 1)[0].item() == 7
    assert repr(index) == "<nearside.Index len=1 dim=2 metric=2 device='cpu'>"
    with pytest.raises(nearside.UnsupportedError, match="metric 2"):
        _ = index.metric


def test_a_cancelled_save_leaves_the_old_file(flat, tmp_path):
    path = tmp_path / "index"
    path.write_bytes(b"old")
    with pytest.raises(ZeroDivisionError):
        flat.save(path, progress=lambda *_: 1 / 0)
    assert path.read_bytes() == b"old"


def test_bad_files_and_paths_are_refused(flat, tmp_path):
    path = tmp_path / "index"
    with pytest.raises(nearside.FileError):
        Index.load(path)
    flat.save(path)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(nearside.CorruptDataError):
        Index.load(path)
    with pytest.raises(nearside.InvalidArgumentError, match="null character"):
        flat.save(f"{path}\0x")


def test_a_durable_index_has_each_change_on_the_disk(rows, device, tmp_path):
    path = tmp_path / "index"
    with Index.open(path, 16, "IDMap2,Flat", device=device) as index:
        index.add(rows, np.arange(600) + 9)
        assert len(Index.load(path)) == 600
        with pytest.raises(nearside.BusyError):
            Index.open(path)
        index.checkpoint()
    for wrong in ({"dim": 3}, {"metric": "inner_product"}, {"dim": 16, "description": "Flat"}):
        with pytest.raises(nearside.InvalidArgumentError):
            Index.open(path, **wrong)
    assert len(Index.open(path, 16, device=device)) == 600


def test_a_durable_index_ranks_by_cosine(tmp_path):
    with Index.open(tmp_path / "cosine", 2, metric="cosine") as index:
        index.add([[10, 10], [1, 0]])
    with Index.open(tmp_path / "cosine", metric="cosine") as index:
        assert (index.metric, index.search([[5, 0]], 1)[1].item()) == ("cosine", 1)
    Index.open(tmp_path / "plain", 2, metric="inner_product").close()
    with pytest.raises(nearside.InvalidArgumentError, match="metric"):
        Index.open(tmp_path / "plain", metric="cosine")
