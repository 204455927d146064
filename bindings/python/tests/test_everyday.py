"""Cosine, pickling, ids, descriptions, merging, shards, tables and binary indexes."""

import copy
import pickle
import threading

import numpy as np
import pyarrow as pa
import pytest

import nearside
from nearside import BinaryIndex, Index, InvalidArgumentError, Selector, UnsupportedError

IDS = np.arange(600)[::-1] * 3 + 1000


def filled(description, rows, device="cpu", ids=None, metric="l2"):
    index = Index(16, description, metric=metric, device=device)
    index.train(rows)
    index.add(rows, ids)
    return index


def assert_same_answers(first, second, queries):
    for ours, theirs in zip(first.search(queries, 5), second.search(queries, 5), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("description", ["Flat", "L2norm,Flat", "IVF1,Flat"])
def test_cosine_ignores_lengths(description, rows, device):
    index = filled(description, rows, device, metric="cosine")
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    np.testing.assert_allclose(index.search(rows[:5] * 7, 3)[0], -np.sort(-unit[:5] @ unit.T)[:, :3], rtol=1e-5)
    assert index.metric == index.copy().metric == pickle.loads(pickle.dumps(index)).metric == "cosine"
    assert index.description.count("L2norm") == 1


def test_ef_search_is_for_one_search_of_a_graph(rows):
    index = filled("IDMap,HNSW2", rows, ids=IDS)
    narrow, wide = (index.search(rows, 1, ef_search=width)[1] for width in (1, 600))
    assert (narrow[:, 0] == IDS).sum() < (wide[:, 0] == IDS).sum()
    assert (index.search(rows, 1, ef_search=600, where=Selector.range(0, 1500))[1] < 1500).all()
    with pytest.raises(InvalidArgumentError, match="ef_search is for HNSW"):
        filled("Flat", rows).search(rows, 1, ef_search=5)


def test_bytes_and_pickles_keep_the_answers(rows, device):
    index = filled("IDMap2,IVF4,SQ8", rows, device, IDS)
    for again in (
        Index.from_bytes(index.to_bytes(), device=device),
        pickle.loads(pickle.dumps(index)),
        copy.deepcopy(index),
    ):
        assert again.device == device
        assert_same_answers(index, again, rows[:9])
    with pytest.raises(nearside.CorruptDataError):
        Index.from_bytes(index.to_bytes()[:-1])


@pytest.mark.parametrize("shards", [False, True])
@pytest.mark.parametrize("description", ["IDMap,Flat", "IDMap2,PCAW8,Flat", "IVF4,SQ8", "PCAW8,IVF4,Flat"])
def test_ids_follow_changes(description, shards, rows, device):
    index = filled(description, rows, device, IDS)
    index = index.distribute([device] * 2) if shards else index
    index.remove(IDS[:10])
    np.testing.assert_array_equal(np.sort(index.ids()), np.sort(IDS[10:]))
    assert [id in index for id in (IDS[10], IDS[9], 0, -1)] == [True, False, False, False]


@pytest.mark.parametrize("description", ["Flat", "HNSW8", "LSH8", "PCAW8,Flat", "IVF4,SQ8,RFlat"])
def test_positions_are_ids(description, rows):
    index = filled(description, rows)
    np.testing.assert_array_equal(index.ids(), np.arange(600))
    assert [id in index for id in (0, 599, 600, -1)] == [True, True, False, False]
    assert 0 not in Index(16, description)


@pytest.mark.parametrize("description", ["IDMap,Flat", "IVF4,Flat"])
def test_ids_can_be_listed_beside_changes(description, rows):
    index = filled(description, rows, ids=IDS)
    adder = threading.Thread(target=lambda: [index.add(rows, IDS) for _ in range(50)])
    adder.start()
    while adder.is_alive():
        ids = index.ids()
        assert len(ids) % 600 == 0 and np.isin(ids, IDS).all()


@pytest.mark.parametrize(
    "description",
    [
        "Flat",
        "IDMap2,L2norm,HNSW12",
        "OPQ2,HNSW6,PQ2x4",
        "OPQ2_8,IVF4_HNSW5,PQ2x4,RFlat",
        "IDMap,PCAWR8,SQfp16",
        "Pad20,LSH8rt",
        "RR16,SQ6",
    ],
)
def test_a_file_tells_its_description(description):
    assert Index.from_bytes(Index(16, description).to_bytes()).description == description


@pytest.mark.parametrize("description", ["Flat", "SQ8", "IDMap,PQ4x4", "IVF4,PQ4x4", "IDMap2,IVF4,SQ4,RFlat"])
def test_merged_halves_answer_as_the_whole(description, rows, device):
    ids = IDS if description[0] == "I" else None
    first = Index(16, description, device=device)
    first.train(rows)
    second, whole = first.copy(), first.copy()
    for index, part in (first, slice(300)), (second, slice(300, None)), (whole, slice(None)):
        index.add(rows[part], None if ids is None else ids[part])
    first.merge(second)
    assert (len(first), len(second)) == (600, 300)
    np.testing.assert_array_equal(first.search(rows, 3)[0], whole.search(rows, 3)[0])
    np.testing.assert_array_equal(first.ids(), whole.ids())


def test_a_merge_that_would_lose_something_is_refused(rows):
    for ours, theirs, error in [
        (filled("SQ8", rows), filled("SQ8", rows / 2), UnsupportedError),
        (filled("IVF4,SQ8", rows), filled("IVF4,SQ8", rows / 2), InvalidArgumentError),
        (filled("Flat", rows), filled("IDMap,Flat", rows, ids=IDS), InvalidArgumentError),
        (filled("Flat", rows), filled("Flat", rows, metric="inner_product"), InvalidArgumentError),
        (filled("Flat", rows, metric="cosine"), filled("Flat", rows, metric="inner_product"), InvalidArgumentError),
    ]:
        with pytest.raises(error):
            ours.merge(theirs)
        assert len(ours) == 600


@pytest.mark.parametrize("layout", ["shards", "replicas"])
def test_a_distributed_index_acts_as_one(layout, flat, rows, device):
    group = flat.distribute([device] * 3, layout=layout)
    assert (group.member_count, flat.member_count, group.copy().member_count) == (3, 0, 0)
    assert group.description == "Flat"
    assert_same_answers(group, flat, rows[:9])
    with pytest.raises(InvalidArgumentError, match="devices"):
        flat.distribute([])


def test_an_add_reports_progress_and_keeps_what_it_reported(device):
    index, calls = Index(1, "IDMap,Flat", device=device), []
    rows = np.arange(140_000, dtype=np.float32).reshape(-1, 2)[:, :1]
    index.add(rows, np.arange(70_000) + 5, progress=lambda *call: calls.append(call))
    assert calls == [("adding", 65_536, 70_000), ("adding", 70_000, 70_000)]
    assert index.search(rows[-1:], 1)[1].item() == 70_004
    rows[-1] = np.nan
    with pytest.raises(InvalidArgumentError, match=r"row 4463 of vectors\[65536:70000\]"):
        index.add(rows, np.arange(70_000), progress=print)
    assert len(index) == 70_000 + 65_536


@pytest.mark.parametrize("element", [pa.float16(), pa.float32(), pa.float64()])
@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, lambda element: pa.list_(element, 16)])
def test_tables_with_any_lists_of_floats(kind, element, rows):
    vectors = pa.array(list(rows.astype(element.to_pandas_dtype())), kind(element))
    table = pa.table({"tokens": [[1]] * 600, "vector": vectors, "id": pa.array(IDS, pa.int32())})
    table = pa.concat_tables([table.slice(100), table.slice(0, 100)])
    index = Index(16, "IDMap2,Flat", device="cpu")
    index.add_batch(table.to_reader(), id_column="id")
    index.add_batch(table.slice(0, 0), id_column="id")
    np.testing.assert_array_equal(index.reconstruct(IDS), rows)
    assert pa.record_batch(index.search_batch(table.slice(499, 2), 1))["labels"].to_pylist() == [[IDS[599]], [IDS[0]]]


@pytest.mark.parametrize(
    ("columns", "text"),
    [
        ({"v": [[1.0, 2.0], [1.0]]}, "row 1 .* has 1 elements, not 2"),
        ({"v": [[1.0, 2.0], None]}, "row 1 .* is null"),
        ({"v": [[1.0, 2.0], [None, 1.0]]}, r"\b1\b"),
        ({"v": [[1.0, 2.0]], "w": [[1.0, 2.0]]}, "vector_column is needed"),
    ],
)
def test_bad_tables_add_nothing(columns, text):
    index = Index(2)
    with pytest.raises(InvalidArgumentError, match=text):
        index.add_batch(pa.table(columns))
    assert len(index) == 0


def test_errors_name_the_python_argument(rows):
    for call, text in [
        (lambda: Index(16).add(rows * np.nan), "of vectors holds NaN"),
        (lambda: Index(16, "IDMap,Flat").add(rows), "give ids"),
        (lambda: Index(16, "IVF64,Flat").train(rows[:3]), r"len\(vectors\)"),
        (lambda: Index(16).set_ef_search(4), '"ef_search"'),
        (lambda: Index(2**20), "dim is"),
    ]:
        with pytest.raises(nearside.Error, match=text):
            call()


@pytest.mark.parametrize("description", ["BHNSW5", "IDMap,BFlat", "IDMap2,BIVF3"])
def test_a_binary_index_tells_its_description(description):
    assert nearside.BinaryIndex(16, description).description == description


def test_nprobe_reaches_the_lists_inside_a_binary_id_map(rows):
    codes, index = rows.astype(np.uint8), BinaryIndex(128, "IDMap,BIVF4")
    index.train(codes)
    index.add(codes, IDS)
    assert -1 in index.search(codes[:1], 600)[1]
    index.set_nprobe(4)
    assert -1 not in index.search(codes[:1], 600)[1]


@pytest.mark.parametrize("description", ["BFlat", "BIVF4"])
def test_binary_indexes_rank_by_hamming_distance(description, rows, device, tmp_path):
    codes = rows.astype(np.uint8)
    index = BinaryIndex(128, description, device=device)
    index.train(codes)
    index.add(codes)
    every = np.unpackbits(codes[:5, None] ^ codes, axis=2).sum(2)
    index.save(tmp_path / "index")
    for each in index, index.copy(), BinaryIndex.load(tmp_path / "index"), pickle.loads(pickle.dumps(index)):
        assert (len(each), each.bits, each.description) == (600, 128, description)
        np.testing.assert_array_equal(each.search(codes[:5], 3, nprobe=4)[0], np.sort(every)[:, :3])
    assert index.search(codes[:1], 1, where=Selector.ids([7]), nprobe=4)[1].item() == 7
    assert index.range_search(codes[:5], 1)[2].tolist() == [0, 1, 2, 3, 4]
    np.testing.assert_array_equal(index.reconstruct([4, 2]), codes[[4, 2]])
    assert index.remove([1, 2]) == 2
    with pytest.raises(TypeError, match="uint8"):
        index.add(rows)
    with pytest.raises(InvalidArgumentError, match="queries"):
        index.search(codes[:, :3], 1)
