import numpy as np
import pytest

import nearside

RANDOM = np.random.default_rng(0)
# Small integers, so that every sum is exact.
ROWS = RANDOM.integers(-9, 10, (600, 8)).astype(np.float32)
IDS = RANDOM.integers(0, 100, len(ROWS)) * 7
QUERIES = [RANDOM.integers(-9, 10, (length, 8)).astype(np.float32) for length in (3, 1, 20)]


def best(query, k, weights=1, among=IDS):
    scores = {int(id): ((query @ ROWS[IDS == id].T).max(1) * weights).sum() for id in np.intersect1d(among, IDS)}
    ids = sorted(scores, key=lambda id: (-scores[id], id))[:k]
    return [scores[id] for id in ids], ids


@pytest.fixture
def index(device):
    made = nearside.Index(8, "IDMap,Flat", metric="inner_product", device=device)
    made.add(ROWS, IDS)
    return made


def test_a_list_of_queries_of_any_lengths(index):
    scores, ids, matches = index.search_documents([*QUERIES, [], np.full((2, 8), np.nan)], 4, matches=True)
    for number, query in enumerate(QUERIES):
        assert (scores[number].tolist(), ids[number].tolist()) == best(query, 4)
        assert matches[number].T.tolist() == [(query @ ROWS[IDS == id].T).argmax(1).tolist() for id in ids[number]]
    assert (ids[3:] == -1).all()
    assert [rows.shape for rows in matches[3:]] == [(0, 4), (2, 4)]
    assert index.search_documents([], 4)[1].shape == (0, 4)


def test_arrays_of_queries(index):
    stacked = QUERIES[2].reshape(4, 5, 8)
    for queries in stacked, stacked.astype(np.float16), stacked[:, ::2], QUERIES[2]:
        expected = [best(np.atleast_2d(query).astype(np.float32), 3)[1] for query in queries]
        assert index.search_documents(queries, 3)[1].tolist() == expected


def test_weights_filters_and_candidates(index):
    weights = [np.arange(len(query)) + 1 for query in QUERIES]
    found = index.search_documents(QUERIES, 3, weights=weights, where=nearside.Selector.range(0, 200))[1]
    assert found.tolist() == [best(query, 3, own, range(200))[1] for query, own in zip(QUERIES, weights, strict=True)]
    found = index.search_documents(QUERIES, 3, candidates=[[7, 14, 14, 15], [], np.arange(70)])[1]
    assert found.tolist() == [
        [*best(QUERIES[0], 3, among=[7, 14])[1], -1],
        [-1] * 3,
        best(QUERIES[2], 3, 1, range(70))[1],
    ]


def test_upsert_replaces_a_whole_document(index):
    index.upsert_documents(np.full((2, 8), 50), [7, 7])
    assert len(index) == len(ROWS) - (IDS == 7).sum() + 2
    scores, ids = index.search_documents([np.ones((2, 8))], 1)
    assert (scores[0, 0], ids[0, 0]) == (800, 7)


def test_tuning_sets_nprobe(index, device):
    lists = nearside.Index(8, "IVF8,Flat", metric="inner_product", device=device)
    lists.train(ROWS)
    lists.add(ROWS, IDS)
    assert lists.tune_documents(QUERIES, 5, 1.0, exact=index).recall == 1
    assert (lists.search_documents(QUERIES, 5)[1] == index.search_documents(QUERIES, 5)[1]).all()


@pytest.mark.parametrize(
    ("queries", "options", "words"),
    [
        ([np.ones((2, 7))], {}, r"queries\[0\] has shape \(2, 7\)"),
        (np.ones(8), {}, "queries has shape"),
        ([np.ones((4097, 8))], {}, "the limit is 4096"),
        ([np.ones((2, 8))], {"weights": [[1]]}, "a number for each vector"),
        ([np.ones((2, 8))], {"weights": [[1, -1]]}, "may not be negative"),
        ([np.ones((2, 8))], {"candidates": [[1], [2]]}, "2 entries for 1 queries"),
    ],
)
def test_bad_queries_are_refused(index, queries, options, words):
    with pytest.raises(nearside.InvalidArgumentError, match=words):
        index.search_documents(queries, 1, **options)
