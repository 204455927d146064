"""The same code gives the same results with nearside.faiss and with faiss-cpu."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import nearside.faiss as ours

theirs = pytest.importorskip("faiss")

ROWS = np.random.default_rng(2).standard_normal((700, 16), np.float32)
BITS = np.random.default_rng(2).integers(0, 256, (300, 8), np.uint8)
LABELS = np.array([4, 0, 1, 1, 4, 1])
ATTRIBUTES = (
    "d ntotal is_trained metric_type code_size nlist nprobe by_residual k_factor nbits pq.M pq.nbits pq.ksub pq.dsub "
    "sq.qtype sq.code_size hnsw.efSearch hnsw.efConstruction hnsw.max_level quantizer.ntotal index.d base_index.d "
    "cp.niter cp.spherical"
)


def attributes(index):
    found = {"class": type(index).__name__}
    for path in ATTRIBUTES.split():
        value = index
        for name in path.split("."):
            value = getattr(value, name, None)
        found[path] = value
    return found


@pytest.mark.parametrize("metric", [ours.METRIC_L2, ours.METRIC_INNER_PRODUCT])
@pytest.mark.parametrize(
    "description",
    ["SQ8", "PQ4x4np", "HNSW8", "IVF4,Flat", "IVF4,SQ6", "IVF4_HNSW8,PQ4x4np", "PCA8,Flat", "IVF4,SQ8,RFlat"],
)
def test_factories_and_files(description, metric):
    made = [faiss.index_factory(16, description, metric) for faiss in (ours, theirs)]
    assert attributes(made[0]) == attributes(made[1])
    for writer, reader, index in zip((ours, theirs), (theirs, ours), made, strict=True):
        index.train(ROWS)
        index.add(ROWS)
        read = reader.deserialize_index(writer.serialize_index(index))
        assert attributes(read) | {"cp.spherical": 0} == attributes(index) | {"cp.spherical": 0}
        np.testing.assert_allclose(read.search(ROWS[:5], 1)[0], index.search(ROWS[:5], 1)[0], atol=1e-3)


@pytest.mark.parametrize("code", ["RQ2x3", "LSQ2x3", "PRQ2x2x3", "PLSQ2x2x3", "PQ2+4"])
@pytest.mark.parametrize("by_residual", [True, False])
def test_lists_of_additive_codes_show_their_settings(code, by_residual):
    reference = theirs.index_factory(16, f"IVF4,{code}")
    reference.by_residual = by_residual or "+" in code
    reference.train(ROWS)
    index = ours.deserialize_index(theirs.serialize_index(reference))
    assert (index.nlist, index.code_size, index.by_residual) == (4, reference.code_size, reference.by_residual)


def range_search(faiss):
    index = faiss.IndexFlatIP(16)
    index.add(ROWS)
    return *index.range_search(ROWS[:4], 9), index.search(ROWS[:1], 702)[1]


def ids_and_removal(faiss):
    index = faiss.IndexIDMap2(faiss.IndexFlatL2(16))
    index.add_with_ids(ROWS, np.arange(700) * 2)
    removed = index.remove_ids(np.array([0, 1, 8]))
    return removed, faiss.vector_to_array(index.id_map), *index.search_and_reconstruct(ROWS[:3], 2)


def merging(faiss):
    first, second = faiss.IndexFlatL2(16), faiss.IndexFlatL2(16)
    first.add(ROWS[:9])
    second.add(ROWS[9:20])
    first.merge_from(second)
    return first.reconstruct_n(), second.ntotal, faiss.vector_to_array(first.codes)


def given_lists(faiss):
    quantizer = faiss.IndexFlatL2(16)
    quantizer.add(ROWS[:5])
    index = faiss.IndexIVFFlat(quantizer, 16, 5)
    index.add(ROWS)
    index.nprobe = 2
    bits = np.packbits(np.arange(700) % 3 == 0, bitorder="little")
    params = faiss.SearchParametersIVF(sel=faiss.IDSelectorBitmap(bits), nprobe=5)
    near, lists = quantizer.search(ROWS[-4:], 2)
    found = index.search_preassigned(ROWS[:4], 3, lists, near)
    return *found, *index.search(ROWS[:4], 3, params=params), index.sa_encode(ROWS[:9])


def given_codebooks(faiss):
    quantizer = faiss.IndexFlatL2(16)
    quantizer.add(ROWS[:5])
    index = faiss.IndexIVFPQ(quantizer, 16, 5, 4, 4)
    index.by_residual = False
    faiss.copy_array_to_vector(ROWS[:16].ravel(), index.pq.centroids)
    index.is_trained = True
    index.add(ROWS)
    return index.search(ROWS[:4], 3)[0], index.pq.compute_codes(ROWS), index.reconstruct_n(0, 9)


def functions(faiss):
    unit = ROWS.copy()
    faiss.normalize_L2(unit)
    heap = faiss.ResultHeap(3, 4)
    for start in 0, 350:
        distances, ids = faiss.knn(ROWS[:3], ROWS[start : start + 350], 4)
        heap.add_result(distances, ids + start)
    heap.finalize()
    tables = [faiss.pairwise_distances(ROWS[:3], ROWS[:9], metric, 3) for metric in (0, 1, 2, 3, 4)]
    return unit, heap.D, heap.I, *tables, *faiss.kmax(ROWS, 3)


def pca(faiss):
    transform = faiss.PCAMatrix(16, 4)
    transform.train(ROWS)
    return np.abs(transform.apply(ROWS)), faiss.vector_to_array(transform.eigenvalues)[:4]


def binary(faiss):
    quantizer = faiss.IndexBinaryFlat(64)
    index = faiss.IndexBinaryIVF(quantizer, 64, 3)
    index.train(BITS)
    index.add(BITS)
    index.nprobe = 3
    index = faiss.deserialize_index_binary(faiss.serialize_index_binary(index))
    return quantizer.ntotal, index.search(BITS[:5], 4)[0], index.range_search(BITS[:5], 25)[0]


def binary_ids(faiss):
    inner = faiss.IndexBinaryFlat(64)
    index = faiss.IndexBinaryIDMap2(inner)
    index.add_with_ids(BITS, np.arange(300) * 2)
    index.remove_ids(np.array([0, 8]))
    return inner.ntotal, index.index.d, faiss.vector_to_array(index.id_map), *index.search(BITS[5:9], 1)


def counts(faiss):
    first, second = faiss.swig_ptr(LABELS), faiss.swig_ptr(LABELS[2:])
    return faiss.imbalance_factor(6, 5, first), faiss.ranklist_intersection_size(3, first, 4, second)


@pytest.mark.parametrize(
    "program",
    [range_search, ids_and_removal, merging, given_lists, given_codebooks, functions, pca, binary, binary_ids, counts],
)
def test_programs(program):
    for mine, reference in zip(program(ours), program(theirs), strict=True):
        assert np.asarray(mine).dtype == np.asarray(reference).dtype
        np.testing.assert_allclose(mine, reference, rtol=1e-3, atol=2e-3)


def test_constants():
    for mine, reference in (ours, theirs), (ours.ScalarQuantizer, theirs.ScalarQuantizer):
        names = [name for name in dir(mine) if name.startswith(("METRIC_", "IO_FLAG_", "QT_", "RS_"))]
        assert [getattr(mine, name) for name in names] == [getattr(reference, name) for name in names]


def test_a_pickle_of_faiss_loads_in_an_unchanged_program(tmp_path):
    index = theirs.index_factory(16, "IDMap,Flat")
    index.add_with_ids(ROWS, np.arange(700) + 5)
    (tmp_path / "program.py").write_text("import pickle, sys; print(pickle.load(sys.stdin.buffer).id_map.at(2))")
    command = [sys.executable, "-m", "nearside.faiss", tmp_path / "program.py"]
    assert subprocess.check_output(command, input=pickle.dumps(index), timeout=60) == b"7\n"
