import gc
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from support import assert_nearest, squared_distances

import nearside
from nearside import Index, InvalidArgumentError, Selector


def built(description, rows, device, ids=None):
    index = Index(rows.shape[1], description, device=device)
    index.train(rows)
    index.add(rows, ids)
    return index


def test_a_search_is_exact(flat, rows, device):
    assert (len(flat), flat.dim, flat.metric, flat.device, flat.is_trained) == (600, 16, "l2", device, True)
    distances, ids = flat.search(rows[:20] + 1, 5)
    assert (distances.dtype, ids.dtype) == (np.float32, np.int64)
    assert_nearest((distances, ids), rows[:20] + 1, rows)
    assert flat.search(rows[:1], 601)[1][0, -1] == -1
    assert flat.search(rows[:0], 3)[1].shape == (0, 3)


def test_a_timeout_is_any_real_number(flat, rows):
    for timeout in (60, np.float16(60), np.inf):
        assert flat.search(rows[:1], 1, timeout=timeout)[1].item() == 0


def test_inner_products_descend(rows, device):
    index = Index(16, metric="inner_product", device=device)
    index.add(rows)
    assert index.metric == "inner_product"
    np.testing.assert_array_equal(index.search(rows[:5], 4)[0], -np.sort(-rows[:5] @ rows.T)[:, :4])


def misaligned(rows):
    return np.frombuffer(b"\0" + rows.tobytes(), rows.dtype, offset=1).reshape(rows.shape)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", "i1", "u1", "i4", "u8"])
def test_types_and_strides_are_converted(flat, rows, dtype):
    typed = rows[:12].astype(dtype)
    wide = np.repeat(typed, 2, axis=1)
    for queries in (
        typed,
        typed[::3],
        typed[::-1],
        wide[:, :16],
        wide[:, ::2],
        np.asfortranarray(typed),
        np.broadcast_to(typed[0], (3, 16)),
        misaligned(typed),
        typed.tolist(),
    ):
        assert_nearest(flat.search(queries, 3), queries, rows)


def test_a_buffer_is_searched_where_it_lies(flat, rows, kind):
    for dtype in (np.float32, np.int64):
        results = flat.search(nearside.Buffer.copy_of(rows.astype(dtype), kind=kind)[5:9], 3)
        on_gpu = flat.device != "cpu" and kind in ("device", "managed")
        assert isinstance(results[0], nearside.Buffer if on_gpu else np.ndarray)
        assert_nearest(results, rows[5:9], rows)


def test_results_go_to_out(flat, rows):
    out = (
        np.empty((4, 3), np.float32),
        nearside.Buffer((4, 3), np.int64, kind="host" if flat.device == "cpu" else "device"),
    )
    assert flat.search(rows[:4], 3, out=out)[1] is out[1]
    assert_nearest(out, rows[:4], rows)


@pytest.mark.parametrize(
    "description",
    ["IDMap,Flat", "IVF4,Flat", "SQ8", "IVF4,SQfp16", "PQ8x4,RFlat", "RR,IVF4,PQ8x4,RFlat", "IDMap2,L2norm,Flat"],
)
def test_each_family_finds_its_own_vectors(description, rows, device):
    ids = np.arange(600) * 3 if "IDMap" in description else None
    index = built(description, rows, device, ids)
    found = index.search(rows[:50], 1, nprobe=4, k_factor=20)[1][:, 0]
    np.testing.assert_array_equal(found, np.arange(50) if ids is None else ids[:50])


def test_settings_apply_to_the_index_or_to_one_search(rows, device):
    index = built("RR,IVF8,PQ4x4,RFlat", rows, device)
    queries, rough = rows[:20] + 9, index.search(rows[:20] + 9, 5)[1]
    assert_nearest(index.search(queries, 5, nprobe=8, k_factor=120), queries, rows)
    np.testing.assert_array_equal(index.search(queries, 5)[1], rough)
    index.set_nprobe(8)
    index.set_k_factor(120)
    assert_nearest(index.search(queries, 5), queries, rows)
    assert (index.search(queries, 5)[1] != rough).any()


def test_hnsw_settings_change_the_graph_and_the_search(rows):
    queries, rough = rows[:20] + 9, Index(rows.shape[1], "HNSW4", device="cpu")
    rough.set_ef_construction(1)
    rough.add(rows)
    index = built("HNSW4", rows, "cpu")
    found = index.search(queries, 5)[1]
    assert (rough.search(queries, 5)[1] != found).any()
    index.set_ef_search(len(rows))
    distances, ids = index.search(queries, 5)
    assert (ids != found).any()
    index.set_ef_search(16)
    assert distances.sum() < index.search(queries, 5)[0].sum()


@pytest.mark.parametrize("description", ["PQ4x4", "IVF4,PQ4x4"])
def test_ht_filters_codes_until_it_is_zero(description, rows, device):
    index = built(description, rows, device)
    found = index.search(rows[:20], 5)[1]
    index.set_ht(1)
    assert (index.search(rows[:20], 5)[1] == -1).sum() > (found == -1).sum()
    index.set_ht(0)
    np.testing.assert_array_equal(index.search(rows[:20], 5)[1], found)


def test_a_graph_is_tuned_and_merged(rows, device):
    index = built("IDMap,HNSW4", rows[:300], device, np.arange(300))
    index.merge(built("IDMap,HNSW4", rows[300:], "cpu", np.arange(300, 600)))
    tuning = index.tune(rows[:30] + 9, 5, 1.0)
    assert (tuning.recall, tuning.nprobe) == (1.0, None) and tuning.ef_search > 5
    assert_nearest(index.search(rows[:30] + 9, 5), rows[:30] + 9, rows)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_the_knn_graph_is_a_search_without_each_row_itself(metric, device):
    vectors = np.random.default_rng(0).standard_normal((200, 9), np.float32)
    index, stages = Index(9, metric=metric, device=device), set()
    index.add(vectors)
    found = nearside.knn_graph(vectors, 3, metric=metric, device=device, progress=lambda stage, *_: stages.add(stage))
    np.testing.assert_array_equal(found, np.array(index.search(vectors, 4))[:, :, 1:])
    assert stages == {"neighbours"}


def test_tuning_reaches_its_goal(flat, rows, device):
    index, stages = built("IVF8,Flat", rows, device), set()
    tuning = index.tune(rows[:30] + 9, 5, 1.0, exact=flat, progress=lambda stage, *_: stages.add(stage))
    assert (tuning.recall, tuning.k_factor, stages) == (1.0, None, {"tuning"})
    assert 1 < tuning.nprobe <= 8
    assert_nearest(index.search(rows[:30] + 9, 5), rows[:30] + 9, rows)


def test_upsert_remove_reconstruct_and_clear(rows, device):
    index = built("IDMap2,Flat", rows[:4], device, pa.array([10, 11, 12, -5]))
    index.upsert(rows[4:6], np.array([11, 13], np.uint8))
    np.testing.assert_array_equal(index.reconstruct([13, -5, 11]), rows[[5, 3, 4]])
    np.testing.assert_array_equal(index.reconstruct(range(10, 14)), rows[[0, 4, 2, 5]])
    np.testing.assert_array_equal(index.reconstruct(12), rows[2])
    assert (index.remove([10, 99]), index.remove(Selector.range(12, 20)), index.remove([]), len(index)) == (1, 2, 0, 2)
    with pytest.raises(InvalidArgumentError, match="10"):
        index.reconstruct(10)
    index.clear()
    assert len(index) == 0


def test_a_range_search_keeps_what_is_near(flat, rows):
    limits, distances, ids = flat.range_search(rows[:5], 12_000, where=~Selector.ids([0]))
    for query, every in enumerate(squared_distances(rows[:5], rows)):
        hits = slice(limits[query], limits[query + 1])
        near = [i for i in np.argsort(every, kind="stable") if every[i] < 12_000 and i != 0]
        assert (ids[hits].tolist(), distances[hits].tolist()) == (near, every[near].tolist())
    assert [len(part) for part in flat.range_search(rows[:0], 1)] == [1, 0, 0]


def test_selectors_combine_and_outlive_their_parts(flat, rows):
    mask = np.arange(600) % 2 == 0
    selector = (~~Selector.mask(mask) & Selector.range(0, 10) | Selector.ids([77])) ^ Selector.ids([2, 3])
    mask[:] = False
    gc.collect()
    expected = [0, 3, 4, 6, 8, 77]
    assert [i for i in range(-5, 700) if i in selector] == expected
    for where in (selector, flat.prepare(selector)):
        assert sorted(flat.search(rows[:1], 7, where=where)[1][0]) == [-1, *expected]


def test_each_query_may_have_its_filter(flat, rows):
    where = [flat.prepare(Selector.ids([5])), None, flat.prepare(Selector.ids([]))]
    assert flat.search(rows[:3], 1, where=where)[1].tolist() == [[5], [1], [-1]]


def test_a_copy_is_independent(flat, rows, device):
    copy = flat.copy(device="cpu").copy(device=device)
    flat.clear()
    assert copy.copy().device == device
    assert_nearest(copy.search(rows[:5], 3), rows[:5], rows)


def test_reserving_takes_what_was_estimated(device):
    resources = nearside.Resources()
    index = Index(16, device=device, resources=resources)

    def held():
        statistics = resources.statistics()
        purposes = (statistics.device.live_by_purpose, statistics.host.live_by_purpose)
        return sum(live["rows"] + live["ids"] for live in purposes)

    estimate = index.estimate(10_000)
    index.reserve(10_000)
    assert held() == estimate.device_bytes + estimate.host_bytes >= 640_000
    index.warm_up(4, 2)
    index.trim()
    assert held() < 640_000


def test_statistics_count_dead_rows_until_a_trim(device):
    index = Index(16, device=device)
    index.add(np.ones((300, 16), np.float32))
    index.remove([3, 4])
    assert index.statistics() == nearside.IndexStatistics(
        rows=298, dead_rows=2, segments=3, changes=2, merges=0, merged_rows=0, merges_put_off=0
    )
    index.trim()
    after = index.statistics()
    assert (after.rows, after.dead_rows, after.changes) == (298, 0, 2)
    assert after.merges > 0
    assert after.merged_rows > 0


def test_training_reports_and_is_cancelled_by_an_exception(rows, device):
    index, heard = Index(16, "IVF4,Flat", device=device), []
    with pytest.raises(ZeroDivisionError):
        index.train(rows, progress=lambda *_: 1 / 0)
    with pytest.raises(KeyboardInterrupt):
        index.train(rows, progress=lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(RuntimeError, match="progress callback"):
        index.train(rows, progress=lambda *_: index.clear())
    assert not index.is_trained
    index.train(rows, progress=lambda *told: heard.append(told))
    assert index.is_trained
    assert heard[-1][0] == "centroids" and heard[-1][1] == heard[-1][2] > 1


def test_kmeans_finds_separate_clusters(device):
    points = np.array([[0, 0], [0, 2], [100, 0], [100, 2]])
    centroids = nearside.kmeans(points, 2, runs=8, device=device)
    assert sorted(centroids.tolist()) == [[0, 1], [100, 1]]
    assert np.linalg.norm(nearside.kmeans(points + 1, 2, spherical=True, device=device), axis=1) == pytest.approx(1)
    with pytest.raises(InvalidArgumentError):
        nearside.kmeans(points, 5, device=device)


def outputs(shape=(1, 2), dtype=np.int64):
    return np.empty((1, 2), np.float32), np.empty(shape, dtype)


ONE = np.ones((1, 4))
SHARED = np.empty(2, np.int64)


@pytest.mark.parametrize(
    ("error", "text", "misuse"),
    [
        (InvalidArgumentError, r"\(n, 4\)", lambda index: index.add(np.ones((1, 5)), [1])),
        (InvalidArgumentError, r"\(n, 4\)", lambda index: index.search(np.ones(4), 1)),
        (InvalidArgumentError, "2 ids for 1", lambda index: index.add(ONE, [1, 2])),
        (InvalidArgumentError, "an id", lambda index: index.add(ONE, [2**63])),
        (InvalidArgumentError, r"\b1\b", lambda index: index.add([[0, 0, 0, 0], [0, 1e300, 0, 0]], [1, 2])),
        (InvalidArgumentError, "once", lambda index: index.upsert(np.ones((2, 4)), [7, 7])),
        (InvalidArgumentError, "k is", lambda index: index.search(ONE, 0)),
        (InvalidArgumentError, "k is", lambda index: index.search(ONE, 2**64)),
        (InvalidArgumentError, "0 filters", lambda index: index.search(ONE, 1, where=[])),
        (InvalidArgumentError, r"out\[1\]", lambda index: index.search(ONE, 2, out=outputs((1, 1)))),
        (
            InvalidArgumentError,
            "overlap",
            lambda index: index.search(ONE, 2, out=(SHARED.view("f4")[None, 2:], SHARED[None])),
        ),
        (InvalidArgumentError, "nprobe", lambda index: index.set_nprobe(2)),
        (InvalidArgumentError, '"ef_search" does not apply', lambda index: index.set_ef_search(2)),
        (InvalidArgumentError, "ef_construction is 0", lambda index: index.set_ef_construction(0)),
        (InvalidArgumentError, "ht is -1", lambda index: index.set_ht(-1)),
        (InvalidArgumentError, "NaN", lambda index: index.range_search(ONE, np.nan)),
        (InvalidArgumentError, "metric", lambda index: Index(4, metric="l1")),
        (InvalidArgumentError, "device", lambda index: index.copy(device=-1)),
        (InvalidArgumentError, "null character", lambda index: Index(4, "Flat\0x")),
        (
            InvalidArgumentError,
            "another index",
            lambda index: index.search(ONE, 1, where=Index(4, device="cpu").prepare(Selector.ids([]))),
        ),
        (nearside.UnsupportedError, "NN-descent", lambda index: Index(4, "NNDescent32")),
        (nearside.UnsupportedError, "an id", lambda index: index.add(ONE)),
        (nearside.DeadlineError, "deadline", lambda index: index.add(ONE, [1], timeout=0)),
        (TypeError, "real numbers", lambda index: index.add(ONE * 1j, [1])),
        (TypeError, "real numbers", lambda index: index.add(None, [1])),
        (TypeError, "integers", lambda index: index.remove([7.0])),
        (TypeError, "integers", lambda index: index.remove([True])),
        (TypeError, "integer", lambda index: index.search(ONE, 1.0)),
        (TypeError, "int64", lambda index: index.search(ONE, 2, out=outputs(dtype=np.int32))),
        (TypeError, "where", lambda index: index.search(ONE, 1, where=[7])),
        (TypeError, "booleans", lambda index: Selector.mask([7])),
        (TypeError, "stream", lambda index: index.search(ONE, 1, stream=7)),
    ],
)
def test_misuse_is_refused_and_loses_nothing(error, text, misuse):
    index = built("IDMap2,Flat", ONE * 3, "cpu", [7])
    with pytest.raises(error, match=text):
        misuse(index)
    assert (len(index), index.reconstruct(7).tolist()) == (1, [3] * 4)


def test_threads_search_while_others_add(flat, rows):
    def use(turn):
        flat.add(rows[:1] + 1000)
        return flat.search(rows[turn : turn + 1], 1)[1].item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, range(100))) == list(range(100))
    assert len(flat) == 700


def test_a_search_releases_the_gil():
    """With switching turned off, the other thread can run only while a call has given the GIL up."""
    index, queries = built("Flat", np.ones((2000, 8), np.float32), "cpu"), np.ones((2, 8), np.float32)
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        overlapped = any(index.search(queries, 1) and ran for _ in range(20_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert overlapped
