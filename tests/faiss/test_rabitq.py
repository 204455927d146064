"""RaBitQ files pass both ways between faiss-cpu and Nearside, and our codes are as good as theirs."""

import ctypes
import itertools

import faiss
import numpy as np
import pytest
from test_files import TRAILER_BYTES, library, ours_read

DIM, K = 70, 10
# With more than one bit and blocks of 64, faiss-cpu 1.16.1 finds only half of the neighbours, even in its own index.
CODES = ["RaBitQ", "RaBitQ2", "RaBitQ5", "RaBitQ9", "RaBitQfs_64", "RaBitQfs4"]
METRICS = [faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT]

random = np.random.default_rng(2)
drawn = random.standard_normal((3300, 12)) @ random.standard_normal((12, DIM)) + random.standard_normal((3300, DIM)) + 1
rows, queries = drawn[300:].astype(np.float32), drawn[:300].astype(np.float32)


def settings_for(description):
    return "nprobe=4" if "IVF" in description else "efSearch=64" if "HNSW" in description else ""


def theirs_built(description, metric):
    index = faiss.index_factory(DIM, description, metric)
    index.train(rows)
    index.add(rows)
    faiss.ParameterSpace().set_index_parameters(index, settings_for(description))
    return index


def ours_built(description, metric):
    index = library.make("faiss_index_factory", ctypes.c_int(DIM), description.encode(), ctypes.c_int(metric))
    library.call("faiss_Index_train", index, len(rows), rows)
    library.call("faiss_Index_add", index, len(rows), rows)
    space = library.make("faiss_ParameterSpace_new")
    library.call("faiss_ParameterSpace_set_index_parameters", space, index, settings_for(description).encode())
    return index


def ours_found(index):
    distances, labels = np.empty((len(queries), K), np.float32), np.empty((len(queries), K), np.int64)
    library.call("faiss_Index_search", index, len(queries), queries, K, distances, labels)
    return distances, labels


def assert_alike(ours, theirs):
    """Each library rounds queries in its own way, so near ties fall differently."""
    same = ours[1][:, :, None] == theirs[1][:, None, :]
    assert same.any(2).mean() > 0.85
    gaps = np.abs(ours[0][:, :, None] - theirs[0][:, None, :])[same]
    assert np.median(gaps) < 0.05 * np.abs(theirs[0]).mean()


@pytest.mark.parametrize(
    ("description", "metric"),
    [
        *itertools.product([*CODES, *(f"RR,IVF4,{code}" for code in CODES)], METRICS),
        *itertools.product(["HNSW8,RaBitQ", "RR,HNSW8,RaBitQ5"], [faiss.METRIC_L2]),
    ],
)
def test_files_pass_both_ways(description, metric, tmp_path):
    theirs = theirs_built(description, metric)
    faiss.write_index(theirs, str(tmp_path / "theirs"))
    read = ours_read(tmp_path / "theirs")
    assert_alike(ours_found(read), theirs.search(queries, K))

    library.call("faiss_write_index_fname", read, bytes(tmp_path / "again"))
    given, again = (tmp_path / "theirs").read_bytes(), (tmp_path / "again").read_bytes()[:-TRAILER_BYTES]
    assert len(again) == len(given)
    if description.endswith(("RaBitQ", "RaBitQfs_64")):  # With more bits, some factors are rounded.
        start = given.index(b"Ixrq") if "HNSW" in description else 0  # So are the chances of a graph's levels.
        assert again[start:] == given[start:]

    ours = ours_built(description, metric)
    library.call("faiss_write_index_fname", ours, bytes(tmp_path / "ours"))
    assert_alike(ours_found(ours), faiss.read_index(str(tmp_path / "ours")).search(queries, K))


def test_faiss_refuses_a_graph_for_the_inner_product(tmp_path):
    library.call(
        "faiss_write_index_fname", ours_built("HNSW8,RaBitQ4", faiss.METRIC_INNER_PRODUCT), bytes(tmp_path / "ours")
    )
    with pytest.raises(RuntimeError, match="only the L2 metric"):
        faiss.read_index(str(tmp_path / "ours"))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("bits", range(1, 10))
def test_recall_is_that_of_faiss(bits, metric):
    truth = faiss.knn(queries, rows, K, metric)[1]

    def recall(labels):
        return (labels[:, :, None] == truth[:, None, :]).any(1).mean()

    description = f"RaBitQ{bits}"
    theirs = recall(theirs_built(description, metric).search(queries, K)[1])
    assert recall(ours_found(ours_built(description, metric))[1]) >= theirs - 0.01
