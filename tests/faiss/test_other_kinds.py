"""Fast-scan PQ, wide PQ, additive codes, the multi-index and NSG pass both ways between faiss-cpu and Nearside."""

import os

import faiss
import numpy as np
import pytest
from test_files import TRAILER_BYTES, K, assert_same, library, ours_built, ours_found, ours_read, queries, theirs_built

FAST_SCAN = ["PQ8x4fs", "PQ1x4fs_64", "IVF6,PQ16x4fs", "IVF6,PQ8x4fsr_96"]
EXACT = ["PQ2x9np", "IVF6,PQ2x9np", "RQ3x4", "IVF6,RQ3x5", "IVF6(Flat),SQ8"]
EXACT += ["RQ1x6_2x3", "PRQ2x2x3", "IVF6,PRQ4x2x3"]
WITH_NORMS = ["RQ3x4_Nqint4", "RQ2x6_Nfloat", "IVF6,RQ3x5_Ncqint8", "RQ3x4_Nrq2x4", "IVF6,PLSQ2x2x3_Nqint8"]
TWO_LAYERS = ["Residual300,PQ2x3", "Residual2x5,PQ4x4", "HNSW8,10+PQ2"]
METRICS = [faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT]


def both_ways(description, metric, tmp_path):
    """Two pairs of our index and theirs: from their file, and from ours."""
    theirs, ours = theirs_built(description, metric), ours_built(description, metric)
    faiss.write_index(theirs, str(tmp_path / "theirs"))
    library.call("faiss_write_index_fname", ours, bytes(tmp_path / "ours"))
    if (folder := os.environ.get("NEARSIDE_SEEDS")) and metric == faiss.METRIC_L2:
        seed = ours_read(tmp_path / "ours")
        library.call("faiss_Index_remove_ids", seed, library.make("faiss_IDSelectorRange_new", 12, 2**62), None)
        library.call("faiss_write_index_fname", seed, f"{folder}/{description}".encode())
    return (ours_read(tmp_path / "theirs"), theirs), (ours, faiss.read_index(str(tmp_path / "ours")))


def decoded_by(theirs):
    if (lists := faiss.try_extract_index_ivf(theirs)) is not None:
        lists.make_direct_map()
    return np.stack([theirs.reconstruct(row) for row in range(theirs.ntotal)])


def assert_same_vectors(ours, theirs):
    found = np.empty((theirs.ntotal, theirs.d), np.float32)
    library.call("faiss_Index_reconstruct_n", ours, 0, len(found), found)
    np.testing.assert_allclose(found, decoded_by(theirs), atol=1e-4)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("description", FAST_SCAN)
def test_fast_scan(description, metric, tmp_path):
    """Faiss gives rounded distances, so near ties fall differently."""
    pairs = both_ways(description, metric, tmp_path)
    library.call("faiss_write_index_fname", pairs[0][0], bytes(tmp_path / "again"))
    assert (tmp_path / "again").read_bytes()[:-TRAILER_BYTES] == (tmp_path / "theirs").read_bytes()
    for ours, theirs in pairs:
        expected = theirs.search(queries, K)[0]
        np.testing.assert_allclose(ours_found(ours)[0], expected, atol=0.03 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("description", "metric"),
    [*((it, metric) for it in EXACT for metric in METRICS), *((f"IMI2x3,{it}", 1) for it in ("Flat", "PQ4x4np"))],
)
def test_the_same_neighbours(description, metric, tmp_path):
    for ours, theirs in both_ways(description, metric, tmp_path):
        assert_same(ours_found(ours), theirs.search(queries, K))


@pytest.mark.parametrize("description", [*WITH_NORMS, *TWO_LAYERS])
def test_the_same_vectors(description, tmp_path):
    for ours, theirs in both_ways(description, faiss.METRIC_L2, tmp_path):
        assert_same_vectors(ours, theirs)


def test_a_second_pq(tmp_path):
    """Faiss re-ranks some candidates by both codes, so with enough of them it ranks all by both, as Nearside does."""
    for ours, theirs in both_ways("IVF6,PQ2+4", faiss.METRIC_L2, tmp_path):
        theirs.k_factor = 200
        assert_same(ours_found(ours), theirs.search(queries, K))


@pytest.mark.parametrize("description", ["NSG16", "NSG16,SQ8"])
def test_nsg(description, tmp_path):
    for ours, theirs in both_ways(description, faiss.METRIC_L2, tmp_path):
        assert isinstance(theirs, faiss.IndexNSG)
        assert (ours_found(ours)[1][:, :, None] == theirs.search(queries, K)[1][:, None]).any(2).mean() > 0.9
