"""nearside.faiss by itself. test_faiss_agrees.py compares it with Faiss."""

import copy
import gc
import io
import pickle
import subprocess
import sys
import types

import numpy as np
import pytest
from support import assert_nearest, squared_distances

import nearside
import nearside.faiss as faiss  # noqa: PLR0402
from nearside.faiss.contrib import datasets, evaluation


@pytest.fixture(autouse=True)
def placed(device, monkeypatch):
    monkeypatch.setenv("NEARSIDE_DEVICE", "cpu" if device == "cpu" else "gpu")


def filled(index, rows):
    index.train(rows)
    index.add(rows)
    return index


def test_the_environment_places_indexes(rows, device):
    index = filled(faiss.IndexFlatL2(16), rows)
    assert_nearest(index.search(rows[:5], 3), rows[:5], rows)
    for each in index, faiss.IndexIVFPQ(faiss.IndexFlatL2(16), 16, 2, 4, 4), pickle.loads(pickle.dumps(index)):
        assert f"device={device!r}" in repr(each)


def test_results_go_to_given_arrays(rows):
    index, distances = filled(faiss.IndexFlatL2(16), rows), np.empty((2, 3), np.float32)
    assert index.search(rows[:2], 3, D=distances)[0] is distances
    assert distances[:, 0].tolist() == [0, 0]
    with pytest.raises(TypeError, match="I must hold int64"):
        index.search(rows[:2], 3, I=distances)


@pytest.mark.parametrize(
    "make",
    [
        lambda quantizer: faiss.IndexIVFFlat(quantizer, 16, 4),
        lambda quantizer: faiss.IndexIVFPQ(quantizer, 16, 4, 4, 4),
        lambda quantizer: faiss.IndexIVFScalarQuantizer(quantizer, 16, 4, faiss.ScalarQuantizer.QT_8bit),
    ],
)
def test_training_fills_the_callers_quantizer(make, rows):
    quantizer = faiss.IndexFlatL2(16)
    index = filled(make(quantizer), rows)
    assert index.quantizer is quantizer and quantizer.ntotal == 4
    sizes = [index.invlists.list_size(number) for number in range(4)]
    assert sizes == np.bincount(quantizer.assign(rows)[:, 0]).tolist()
    assert filled(make(quantizer), rows).quantizer.reconstruct_n().tolist() == quantizer.reconstruct_n().tolist()


def test_a_second_index_follows_a_shared_quantizer(rows):
    quantizer = faiss.IndexFlatL2(16)
    both = [faiss.IndexIVFPQ(quantizer, 16, 4, 4, 4) for _ in range(2)]
    quantizer.add(rows[:4])
    for index in both:
        np.testing.assert_array_equal(filled(index, rows).quantizer.reconstruct_n(), rows[:4])
    both[1].reset()
    both[1].pq = both[0].pq
    both[1].add(rows)
    np.testing.assert_array_equal(both[0].search(rows, 2), both[1].search(rows, 2))


def test_parts_outlive_their_index(rows):
    index = faiss.index_factory(16, "IDMap,PCA8,IVF4,Flat")
    index.train(rows)
    lists, pca = faiss.extract_index_ivf(index), index.index.chain.at(0)
    quantizer = lists.quantizer
    del index, lists
    gc.collect()
    assert quantizer.search(pca.apply(rows[:3]), 1)[1].min() >= 0


@pytest.mark.parametrize("description", ["PCA8,IVF8,Flat", "IVF8,SQ8,RFlat", "RR16,IVF8,SQ8,RFlat"])
@pytest.mark.parametrize("again", [lambda index: index, faiss.clone_index, copy.deepcopy])
def test_settings_reach_through_wrappers(again, description, rows):
    index = again(filled(faiss.index_factory(16, description), rows))
    lists = faiss.extract_index_ivf(index)
    assert (index.search(rows[:1], 600)[1] == -1).any()
    lists.nprobe = 8
    assert (index.search(rows[:1], 600)[1] >= 0).all()
    faiss.ParameterSpace().set_index_parameters(index, "nprobe=3,max_codes=50")
    assert (lists.nprobe, lists.max_codes, lists.nlist, lists.ntotal) == (3, 50, 8, 600)


def test_settings_that_no_file_holds_survive_copies_and_rewrites():
    index = faiss.IndexIVFPQ(faiss.IndexFlatL2(16), 16, 4, 4, 8)
    index.max_codes, index.polysemous_ht = 50, 9
    index.by_residual = False
    for each in index, faiss.clone_index(index):
        assert (each.max_codes, each.polysemous_ht) == (50, 9)


def test_the_base_of_a_copied_refine_has_its_class():
    assert faiss.index_factory(16, "IVF4,RaBitQ2,RFlat").base_index.rabitq.nb_bits == 2
    assert faiss.index_factory(16, "NSG8,RFlat").base_index.nsg.search_L == 16


def test_graphs_over_codes_and_bits_have_their_classes():
    bits = faiss.IndexBinaryHNSW(16, 4)
    bits.hnsw.efSearch = 9
    assert faiss.clone_binary_index(bits).hnsw.efSearch == 9
    faiss.ParameterSpace().set_index_parameter(bits, "efSearch", 5)
    assert bits.hnsw.efSearch == 5
    assert type(faiss.index_binary_factory(16, "IDMap,BHNSW4")) is faiss.IndexBinaryIDMap
    scalar = faiss.IndexHNSWSQ(16, faiss.ScalarQuantizer.QT_4bit, 4)
    for index in scalar, faiss.IndexHNSWPQ(16, 2, 4), faiss.IndexHNSWRaBitQ(16, 4, 3):
        assert type(faiss.clone_index(index)) is type(index) and not index.is_trained


@pytest.mark.parametrize("description", ["HNSW8", "HNSW8,RFlat", "HNSW8,SQ8"])
def test_graph_settings_are_read_back(description):
    index = faiss.clone_index(faiss.index_factory(16, description))
    graph = getattr(index, "base_index", index).hnsw
    graph.efSearch = 77
    assert graph.efSearch == 77
    faiss.ParameterSpace().set_index_parameter(index, "efSearch", 5)
    assert (graph.efSearch, graph.efConstruction, graph.nb_neighbors(1)) == (5, 40, 8)


def test_clustering_parameters_decide_the_centroids(rows):
    index = faiss.index_factory(16, "IDMap,L2norm,IVF4,Flat")
    lists = faiss.extract_index_ivf(index)
    lists.cp.niter, lists.cp.seed = 1, 5
    index.train(rows)
    kmeans, unit = faiss.Kmeans(16, 4, niter=1, seed=5), rows.copy()
    faiss.normalize_L2(unit)
    kmeans.train(unit)
    np.testing.assert_array_equal(lists.quantizer.reconstruct_n(), kmeans.centroids)
    index = faiss.index_factory(16, "PCA8,IVF4,Flat")
    index.index.cp.niter = 1
    with pytest.raises(RuntimeError, match="lacks a changed cp"):
        index.train(rows)


def test_kmeans_goes_on_from_given_centroids(rows):
    kmeans = faiss.Kmeans(16, 3, niter=1)
    kmeans.train(rows, init_centroids=rows[[9, 4, 7]])
    nearest = faiss.knn(rows, rows[[9, 4, 7]], 1)[1][:, 0]
    np.testing.assert_allclose(kmeans.centroids, [rows[nearest == i].mean(0) for i in range(3)], rtol=1e-5)
    np.testing.assert_array_equal(kmeans.assign(rows)[1], faiss.knn(rows, kmeans.centroids, 1)[1][:, 0])


def test_selectors_combine_and_may_be_python(rows):
    index = faiss.IndexIDMap(faiss.IndexFlatL2(16))
    index.add_with_ids(rows, np.arange(600) + 100)
    odd = faiss.PyCallbackIDSelector(lambda id: id % 2)
    selector = faiss.IDSelectorAnd(faiss.IDSelectorNot(odd), faiss.IDSelectorRange(0, 106))
    found = index.search(rows[:1], 4, params=faiss.SearchParameters(sel=selector))[1]
    assert sorted(found[0]) == [-1, 100, 102, 104]
    assert index.id_map.at(1) == 101
    assert index.remove_ids(odd) == 300
    assert index.id_map.at(1) == 102


def test_groups_act_as_one_index(rows):
    shards = faiss.IndexShards()
    for part in rows[:200], rows[200:]:
        shards.add_shard(filled(faiss.IndexFlatL2(16), part))
    for each in shards, faiss.clone_index(shards), pickle.loads(pickle.dumps(shards)):
        assert_nearest(each.search(rows[195:205], 3), rows[195:205], rows)
    shards = faiss.clone_index(shards)
    shards.remove_shard(last := shards.at(1))
    assert (shards.count(), shards.ntotal, last.ntotal) == (1, 200, 400)


def test_callbacks_carry_files_and_exceptions(rows):
    index, stream = filled(faiss.IndexFlatL2(16), rows), io.BytesIO()
    faiss.write_index(index, faiss.BufferedIOWriter(faiss.PyCallbackIOWriter(stream.write, 999), 5000))
    stream.seek(0)
    assert faiss.read_index(faiss.BufferedIOReader(faiss.PyCallbackIOReader(stream.read), 77)).ntotal == 600
    with pytest.raises(ZeroDivisionError):
        faiss.write_index(index, faiss.PyCallbackIOWriter(lambda _: 1 / 0))
    with pytest.raises(RuntimeError, match="gave 100"):
        faiss.read_index(faiss.PyCallbackIOReader(lambda _: bytes(100)))


@pytest.mark.parametrize("has_memfd", [True, False])
def test_a_matrix_of_ones_own(has_memfd, rows, monkeypatch):
    if not has_memfd:
        monkeypatch.delattr("os.memfd_create", raising=False)
    transform = faiss.LinearTransform(16, 2, True)
    faiss.copy_array_to_vector(np.float32([1, 2]), transform.b)
    faiss.copy_array_to_vector(rows[:2].ravel(), transform.A)
    transform.is_trained = True
    np.testing.assert_array_equal(copy.deepcopy(transform).apply(rows), rows @ rows[:2].T + [1, 2])
    index = faiss.IndexPreTransform(transform, faiss.IndexFlatL2(2))
    index.prepend_transform(faiss.RemapDimensionsTransform(8, 16))
    assert (index.d, index.index.d, index.chain.size(), faiss.clone_index(index).chain.at(1).d_in) == (8, 2, 2, 16)


def test_exploring_finds_high_recall(rows):
    index, space = filled(faiss.index_factory(16, "IVF9,Flat"), rows), faiss.ParameterSpace()
    space.initialize(index)
    criterion = faiss.IntersectionCriterion(20, 5)
    criterion.set_groundtruth(*faiss.knn(rows[:20], rows, 5))
    points = space.explore(index, rows[:20], criterion)
    assert [point.key for point in points.all_pts] == ["nprobe=1", "nprobe=2", "nprobe=4", "nprobe=8"]
    assert points.optimal_pts[-1].perf > 0.9 > points.all_pts.at(0).perf


def ivf():
    return faiss.index_factory(16, "IVF4,PQ4x4")


@pytest.mark.parametrize(
    ("error", "text", "call"),
    [
        (AttributeError, "lacks IndexLattice", lambda _: faiss.IndexLattice),
        (AttributeError, "no effect", lambda index: setattr(index, "nprobe", 4)),
        (AttributeError, "no effect", lambda _: faiss.Kmeans(4, 4, iterations=3)),
        (AttributeError, "cannot change", lambda index: setattr(index, "ntotal", 4)),
        (AttributeError, "cannot change", lambda _: setattr(ivf(), "is_trained", True)),
        (RuntimeError, "lacks", lambda _: setattr(ivf(), "do_polysemous_training", True)),
        (AttributeError, "no effect", lambda _: setattr(ivf().pq.cp, "niter", 2)),
        (AttributeError, "lacks", lambda _: faiss.cvar.hnsw_stats),
        (RuntimeError, "lacks", lambda _: faiss.index_factory(8, "RR,Flat").chain.at(0).init(1)),
        (RuntimeError, "lacks", lambda _: faiss.GpuClonerOptions(use_cuvs=True)),
        (RuntimeError, "lacks", lambda _: faiss.clone_index(faiss.index_factory(8, "SQ8,RFlat")).base_index.reset()),
        (RuntimeError, "lacks", lambda _: faiss.read_index("index", 1)),
        (RuntimeError, "does not apply", lambda index: index.search([[0] * 16], 1, params=faiss.IVFSearchParameters())),
        (RuntimeError, "not trained", lambda _: faiss.PCAMatrix(2, 1).apply([[0, 0]])),
        (RuntimeError, "not in the index", lambda index: index.reconstruct(600)),
        (RuntimeError, "ni is", lambda index: index.reconstruct_n(0, 2**40)),
        (RuntimeError, "d is", lambda _: faiss.IndexFlatL2(2**32 + 4)),
        (RuntimeError, "elements", lambda _: faiss.IDSelectorBatch(9, faiss.swig_ptr(np.arange(3)))),
        (RuntimeError, "elements", lambda index: faiss.rev_swig_ptr(index.get_xb(), 10**6)),
        (nearside.CorruptDataError, "d", lambda _: faiss.deserialize_index(b"IxF2")),
        (AssertionError, r"\(n, 16\)", lambda index: index.add(np.zeros((2, 3)))),
        (AssertionError, "ids", lambda _: ivf().add_with_ids(np.zeros((2, 16)), [1])),
        (TypeError, "float32", lambda _: faiss.normalize_L2(np.ones((2, 2)))),
        (RuntimeError, "base class", lambda _: faiss.Index(4)),
        (AttributeError, "lacks", lambda _: faiss.ScalarQuantizer.QT_2bit_tq),
        (TypeError, "must be Index", lambda _: faiss.IndexIDMap(faiss.IndexBinaryFlat(8))),
        (ValueError, "read-only", lambda index: faiss.rev_swig_ptr(index.get_xb(), 1).fill(0)),
    ],
)
def test_misuse_and_what_is_lacking_raise(error, text, call, rows):
    with pytest.raises(error, match=text) as caught:
        call(filled(faiss.IndexFlatL2(16), rows))
    if error is not AttributeError:
        assert type(pickle.loads(pickle.dumps(caught.value))) is type(caught.value)


PROGRAM = """
import multiprocessing, sys
import faiss
import faiss.contrib.torch_utils
from faiss.contrib import datasets
from faiss.contrib.evaluation import knn_intersection_measure

def name():
    return faiss.__name__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(name(), pool.apply(name), *sys.argv[1:])
"""


def test_a_program_runs_unchanged_only_when_asked(tmp_path, monkeypatch):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "nearside.faiss", tmp_path / "program.py", "-h"]
    assert subprocess.check_output(command, text=True, timeout=60).split() == ["nearside.faiss"] * 2 + ["-h"]
    assert sys.modules.get("faiss") is not faiss
    monkeypatch.setitem(sys.modules, "faiss", types.ModuleType("faiss"))
    with pytest.raises(ImportError, match="imported already"):
        faiss.install()


def test_a_mapped_index_stays_in_its_file(rows, device, tmp_path):
    if device != "cpu":
        pytest.skip("only the CPU maps files")
    index = filled(faiss.index_factory(16, "IVF4,Flat"), rows)
    index.add(np.tile(rows, (50, 1)))
    index.make_direct_map()
    faiss.write_index(index, tmp_path / "index")
    mapped = faiss.read_index(tmp_path / "index", faiss.IO_FLAG_MMAP | faiss.IO_FLAG_READ_ONLY)
    assert (mapped.code_size, mapped.direct_map.type) == (64, faiss.DirectMap.Array)
    np.testing.assert_array_equal(mapped.search(rows[:5], 3), index.search(rows[:5], 3))
    with open("/proc/self/maps") as maps:
        assert str(tmp_path / "index") in maps.read()
    with pytest.raises(RuntimeError, match="read-only"):
        mapped.add(rows)


def test_fast_scan_rq_and_nsg_have_their_classes(rows):
    for index in (
        faiss.IndexPQFastScan(16, 8, 4, faiss.METRIC_L2, 64),
        faiss.IndexIVFPQFastScan(faiss.IndexFlatL2(16), 16, 4, 8, 4),
        faiss.IndexResidualQuantizer(16, 8, 4),
        faiss.IndexIVFResidualQuantizer(faiss.IndexFlatL2(16), 16, 4, 8, 4),
        faiss.IndexIVFPQR(faiss.IndexFlatL2(16), 16, 4, 2, 8, 2, 8),
        faiss.IndexNSGFlat(16, 8),
        faiss.IndexNSGSQ(16, faiss.ScalarQuantizer.QT_8bit, 8),
        faiss.IndexNSGPQ(16, 8, 8, 4),
    ):
        again = faiss.deserialize_index(faiss.serialize_index(filled(index, rows)))
        assert type(again) is type(index)
        assert (again.search(rows[:20], 1)[1].ravel() == np.arange(20)).mean() > 0.8
    lists = faiss.index_factory(16, "IMI2x2,PQ8x4fsr_64")
    assert (lists.nlist, lists.bbs, lists.by_residual, lists.pq.M) == (16, 64, True, 8)


@pytest.mark.parametrize(("description", "kind"), [("PQ8x4", "IndexPQFastScan"), ("IVF4,PQ8x4", "IndexIVFPQFastScan")])
def test_a_product_index_converts_to_fast_scan(description, kind, rows):
    plain = filled(faiss.index_factory(16, description), rows)
    fast = getattr(faiss, kind)(plain, 64)
    assert fast.bbs == 64
    np.testing.assert_array_equal(fast.search(rows[:9], 4), plain.search(rows[:9], 4))


def test_hints_about_speed_change_no_result(rows, monkeypatch):
    hinted = ivf()
    hinted.parallel_mode, hinted.use_precomputed_table, hinted.pq.cp.min_points_per_centroid = 2, -1, 5
    monkeypatch.setattr(faiss.cvar, "distance_compute_blas_threshold", 1)
    assert (hinted.parallel_mode, hinted.pq.cp.min_points_per_centroid) == (2, 5)
    np.testing.assert_array_equal(filled(hinted, rows).search(rows, 3), filled(ivf(), rows).search(rows, 3))


def test_a_binary_idmap_takes_over_its_index(rows):
    codes, ids = rows.astype(np.uint8), np.arange(600) * 3
    lists = faiss.IndexBinaryIVF(faiss.IndexBinaryFlat(128), 128, 4)
    index = faiss.IndexBinaryIDMap2(lists)
    lists.train(codes)
    index.add_with_ids(codes, ids)
    assert (index.search(codes[:1], 600)[1] == -1).any()
    lists.nprobe = 4
    assert sorted(index.search(codes[:1], 600)[1][0]) == ids.tolist()
    again = faiss.clone_binary_index(index)
    assert (type(again), again.index.nprobe, lists.ntotal) == (faiss.IndexBinaryIDMap2, 4, 600)
    assert again.remove_ids(faiss.PyCallbackIDSelector(lambda id: id % 2)) == 300
    assert faiss.vector_to_array(again.id_map).tolist() == ids[::2].tolist()
    with pytest.raises(AttributeError, match="lacks IndexBinaryInsideIDMap.add"):
        lists.add(codes)
    graph = faiss.IndexBinaryIDMap(faiss.IndexBinaryHNSW(128, 4))
    graph.index.hnsw.efSearch = 9
    assert faiss.clone_binary_index(graph).index.hnsw.efSearch == 9 and not hasattr(graph.index, "nprobe")
    with pytest.raises(RuntimeError, match="must be empty"):
        faiss.IndexBinaryIDMap(filled(faiss.IndexBinaryFlat(128), codes))


@pytest.mark.parametrize("metric", ["L2", "IP"])
def test_a_synthetic_dataset_knows_its_neighbours(metric):
    data = datasets.SyntheticDataset(8, 30, 200, 10, metric)
    stored, queries, truth = data.get_database(), data.get_queries(), data.get_groundtruth(4)
    assert (data.get_train(20).shape, stored.shape, queries.dtype) == ((20, 8), (200, 8), np.float32)
    costs = squared_distances(queries, stored) if metric == "L2" else -queries @ stored.T
    assert evaluation.knn_intersection_measure(truth, np.argsort(costs)[:, :4]) == 1
    assert evaluation.knn_intersection_measure(truth, np.argsort(costs)[:, 1:5]) == 0.75


def test_statistics_count_the_lists_of_a_search_on_the_cpu(rows, device):
    if device != "cpu":
        pytest.skip("only the CPU counts")
    index, counts = filled(faiss.index_factory(16, "IVF4,Flat"), rows), faiss.cvar.indexIVF_stats
    index.nprobe = 4
    index.search(rows[:1], 1)
    counts.reset()
    index.search(rows[:3], 1)
    assert (counts.nq, counts.nlist, counts.ndis) == (3, 12, 1800)
