"""Files that faiss-cpu wrote give the same neighbours here, and ours give the same there.

NEARSIDE_LIBRARY names libnearside.so. With NEARSIDE_SEEDS, small files of each kind are left in that folder.
"""

import ctypes
import os
from pathlib import Path

import faiss
import numpy as np
import pytest
from faiss_abi import Library

D, K = 16, 5
TRAILER_BYTES = 48
CODES = ["Flat", "SQ8", "SQ6", "SQ4", "SQfp16", "SQbf16", "SQ8_direct_signed", "PQ4np", "PQ8x4np", "PQ2x6np"]
DESCRIPTIONS = [
    *CODES,
    *(f"IVF6,{code}" for code in CODES),
    *(f"{front},Flat" for front in ["L2norm", "PCA8", "PCAR8", "PCAW8", "RR", "RR24", "ITQ", "ITQ8", "Pad20"]),
    *["IDMap,Flat", "IDMap2,SQ8", "IDMap,IVF6,Flat", "OPQ2_8,IVF6,PQ2x4np", "L2norm,PCA8,IVF6,SQ8"],
    *["SQ4,RFlat", "IDMap2,IVF6,PQ4x4np,RFlat", "L2norm,SQ4,Refine(L2norm,Flat)", "L2norm,IDMap,Flat"],
    *["IVF6,SQ4,Refine(SQ8)", "IDMap,SQ4,Refine(RR,SQfp16)", "SQ4,Refine(PQ8x4np)", "SQ4,Refine(PCA8,Flat)"],
    *["L2norm,RR,SQtqmse3", "L2norm,IVF6,SQtqmse4"],
    *["HNSW8", "IDMap,HNSW16,Flat", "IVF6_HNSW8,Flat", "LSH", "LSH20rt"],
    *["RQ2x4", "IVF6,RQ2x4"],
    *["HNSW8,SQ8", "IDMap2,HNSW8_SQfp16", "HNSW8_PQ8x4np"],
]
CASES = [(d, m) for d in DESCRIPTIONS for m in (faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT) if m or "LSH" not in d]
OTHER_METRICS = [2, 3, 4, 20, 21, 22]

library = Library(Path(os.environ["NEARSIDE_LIBRARY"]))
random = np.random.default_rng(1)
rows = np.round(random.standard_normal((600, D)) * np.linspace(30, 8, D), 2).astype(np.float32)
queries = (random.standard_normal((40, D)) * 20).astype(np.float32)
ids = random.permutation(10 * len(rows))[: len(rows)] + 2**40


@pytest.fixture(autouse=True)
def plain_loop_for_direct_codes(request):
    """On some processors, Faiss's SIMD code for direct bytes drops the fractions of a query."""
    level = faiss.SIMDConfig.get_level()
    if "SQ8_direct" in request.node.name:
        faiss.SIMDConfig.set_level(faiss.SIMDLevel_NONE)
    yield
    faiss.SIMDConfig.set_level(level)


def rows_for(description):
    return np.round(rows).clip(-128, 127) if "direct" in description else rows


def settings_for(description):
    wanted = {"IVF": "nprobe=3", "HNSW": "efSearch=600", "RFlat": "k_factor_rf=3", "Refine": "k_factor_rf=3"}
    text = ",".join(setting for part, setting in wanted.items() if part in description)
    return text.replace("efSearch", "quantizer_efSearch") if "IVF" in description else text


def takes_ids(description):
    return "IDMap" in description or description == "IVF6,SQ8"


def theirs_built(description, metric):
    data = rows_for(description)
    index = faiss.index_factory(D, description, metric)
    index.train(data)
    index.add_with_ids(data, ids) if takes_ids(description) else index.add(data)
    faiss.ParameterSpace().set_index_parameters(index, settings_for(description))
    return index


def ours_empty(description, metric):
    return library.make("faiss_index_factory", ctypes.c_int(D), description.encode(), ctypes.c_int(metric))


def ours_built(description, metric):
    data = rows_for(description)
    index = ours_empty(description, metric)
    library.call("faiss_Index_train", index, len(data), data)
    if takes_ids(description):
        library.call("faiss_Index_add_with_ids", index, len(data), data, ids)
    else:
        library.call("faiss_Index_add", index, len(data), data)
    space = library.make("faiss_ParameterSpace_new")
    library.call("faiss_ParameterSpace_set_index_parameters", space, index, settings_for(description).encode())
    return index


def ours_read(path, kind="", flags=0):
    index = ctypes.c_void_p()
    library.call(f"faiss_read_index{kind}_fname", bytes(path), ctypes.c_int(flags), ctypes.byref(index))
    return index


def ours_found(index, asked=queries):
    binary = asked.dtype == np.uint8
    distances = np.empty((len(asked), K), np.int32 if binary else np.float32)
    labels = np.empty((len(asked), K), np.int64)
    library.call(f"faiss_Index{'Binary' * binary}_search", index, len(asked), asked, K, distances, labels)
    return distances, labels


def assert_same(ours, theirs):
    """Labels may differ only where distances are equal to within rounding."""
    rounding = 2e-5 * np.abs(theirs[0]).max()
    np.testing.assert_allclose(ours[0], theirs[0], rtol=0, atol=rounding)
    gaps = np.abs(np.diff(theirs[0].astype(np.float64), prepend=np.inf, append=theirs[0][:, -1:]))
    clear = (gaps[:, :-1] > 2 * rounding) & (gaps[:, 1:] > 2 * rounding)
    np.testing.assert_array_equal(ours[1][clear], theirs[1][clear])


@pytest.mark.parametrize(("description", "metric"), CASES)
def test_their_file_gives_the_same_here(description, metric, tmp_path):
    theirs = theirs_built(description, metric)
    faiss.write_index(theirs, str(tmp_path / "index"))
    assert_same(ours_found(ours_read(tmp_path / "index")), theirs.search(queries, K))


@pytest.mark.parametrize(("description", "metric"), CASES)
def test_our_file_gives_the_same_there(description, metric, tmp_path):
    ours = ours_built(description, metric)
    library.call("faiss_write_index_fname", ours, bytes(tmp_path / "index"))
    assert_same(ours_found(ours), faiss.read_index(str(tmp_path / "index")).search(queries, K))
    if folder := os.environ.get("NEARSIDE_SEEDS"):
        selector = library.make("faiss_IDSelectorRange_new", 12, 2**62)
        library.call("faiss_Index_remove_ids", ours, selector, None)
        library.call("faiss_write_index_fname", ours, f"{folder}/{description}-{metric}".encode())


@pytest.mark.parametrize("metric", OTHER_METRICS)
def test_other_metrics_both_ways(metric, tmp_path):
    theirs = faiss.IndexFlat(D, metric)
    theirs.metric_arg = 1.5
    theirs.add(np.abs(rows) + 1)
    faiss.write_index(theirs, str(tmp_path / "theirs"))
    ours = ours_read(tmp_path / "theirs")
    assert_same(ours_found(ours, np.abs(queries)), theirs.search(np.abs(queries), K))
    library.call("faiss_write_index_fname", ours, bytes(tmp_path / "ours"))
    assert (tmp_path / "ours").read_bytes()[:-TRAILER_BYTES] == (tmp_path / "theirs").read_bytes()


@pytest.mark.parametrize("description", ["Flat", "IDMap2,SQ6", "PQ8x4np", "IVF6,Flat", "IVF6,SQ8", "IVF6,PQ4np,RFlat"])
def test_their_file_is_written_back_byte_for_byte(description, tmp_path):
    faiss.write_index(theirs_built(description, faiss.METRIC_L2), str(tmp_path / "theirs"))
    library.call("faiss_write_index_fname", ours_read(tmp_path / "theirs"), bytes(tmp_path / "ours"))
    assert (tmp_path / "ours").read_bytes()[:-TRAILER_BYTES] == (tmp_path / "theirs").read_bytes()


@pytest.mark.parametrize("description", ["SQ8", "PQ4x4np", "IVF6,Flat", "PCA8,IVF6,SQ4", "IVF6,PQ4x4np", "LSH8rt"])
def test_an_untrained_file_can_be_trained_on_the_other_side(description, tmp_path):
    library.call("faiss_write_index_fname", ours_empty(description, faiss.METRIC_L2), bytes(tmp_path / "ours"))
    theirs = faiss.read_index(str(tmp_path / "ours"))
    assert not theirs.is_trained
    faiss.write_index(theirs, str(tmp_path / "theirs"))
    theirs.train(rows)
    ours = ours_read(tmp_path / "theirs")
    assert library.functions.faiss_Index_is_trained(ours) == 0
    library.call("faiss_Index_train", ours, len(rows), rows)
    assert theirs.is_trained and library.functions.faiss_Index_is_trained(ours) == 1


@pytest.mark.parametrize("description", ["IVF6,Flat", "IVF6,SQ8"])
def test_a_direct_map_works_on_the_other_side(description, tmp_path):
    ours = ours_built(description, faiss.METRIC_L2)
    library.call("faiss_IndexIVF_make_direct_map", ours, ctypes.c_int(1))
    library.call("faiss_write_index_fname", ours, bytes(tmp_path / "index"))
    key = int(ids[77]) if takes_ids(description) else 77
    np.testing.assert_allclose(faiss.read_index(str(tmp_path / "index")).reconstruct(key), rows[77], atol=0.5)
    vector = np.empty(D, np.float32)
    library.call("faiss_Index_reconstruct", ours_read(tmp_path / "index"), key, vector)
    np.testing.assert_allclose(vector, rows[77], atol=0.5)


@pytest.mark.parametrize("description", ["BFlat", "BIVF4", "BHNSW8", "IDMap,BFlat", "IDMap2,BHNSW8"])
def test_binary_files_both_ways(description, tmp_path):
    codes = np.random.default_rng(2).integers(0, 256, (640, 9), np.uint8)
    wrapper, _, kind = description.rpartition(",")
    theirs = inner = faiss.index_binary_factory(72, kind)
    ours = library.make("faiss_index_binary_factory", ctypes.c_int(72), description.encode())
    theirs.train(codes)
    library.call("faiss_IndexBinary_train", ours, len(codes), codes)
    if wrapper:
        theirs = getattr(faiss, f"IndexBinary{wrapper}")(inner)
        theirs.add_with_ids(codes[40:], ids)
        library.call("faiss_IndexBinary_add_with_ids", ours, 600, codes[40:], ids)
    else:
        theirs.add(codes[40:])
        library.call("faiss_IndexBinary_add", ours, 600, codes[40:])
    if "HNSW" in description:
        inner.hnsw.efSearch = 600
        space = library.make("faiss_ParameterSpace_new")
        library.call("faiss_ParameterSpace_set_index_parameters_binary", space, ours, b"efSearch=600")
    if "IVF" in description:
        theirs.nprobe = 4
        library.functions.faiss_IndexBinaryIVF_set_nprobe(ours, ctypes.c_size_t(4))
    faiss.write_index_binary(theirs, str(tmp_path / "theirs"))
    assert_same(ours_found(ours_read(tmp_path / "theirs", "_binary"), codes[:40]), theirs.search(codes[:40], K))
    library.call("faiss_write_index_binary_fname", ours, bytes(tmp_path / "ours"))
    assert_same(ours_found(ours, codes[:40]), faiss.read_index_binary(str(tmp_path / "ours")).search(codes[:40], K))
    if folder := os.environ.get("NEARSIDE_SEEDS"):
        library.call("faiss_write_index_binary_fname", ours, f"{folder}/{description}".encode())


@pytest.mark.parametrize("make", [lambda: faiss.CenteringTransform(D), lambda: faiss.ITQMatrix(D)])
def test_a_transform_file(make, tmp_path):
    theirs = make()
    theirs.train(rows)
    faiss.write_VectorTransform(theirs, str(tmp_path / "transform"))
    ours, out = ctypes.c_void_p(), np.empty_like(queries)
    library.call("faiss_read_VectorTransform_fname", bytes(tmp_path / "transform"), ctypes.byref(ours))
    library.functions.faiss_VectorTransform_apply_noalloc(ours, ctypes.c_int64(len(out)), queries.ctypes, out.ctypes)
    np.testing.assert_allclose(out, theirs.apply(queries), atol=1e-4)


@pytest.mark.parametrize(
    ("theirs", "name"),
    [(faiss.IndexNNDescentFlat(D, 8), "NN-descent"), (faiss.index_factory(D, "IVF6,FlatDedup"), "equal vectors")],
)
def test_a_kind_that_is_not_read_is_named(theirs, name, tmp_path):
    faiss.write_index(theirs, str(tmp_path / "index"))
    with pytest.raises(RuntimeError, match=name):
        ours_read(tmp_path / "index")


def through_a_file(theirs, tmp_path):
    """Loads their index here, and checks that Faiss finds the same in the file that is then saved."""
    faiss.write_index(theirs, str(tmp_path / "theirs"))
    ours = ours_read(tmp_path / "theirs")
    mapped = ours_read(tmp_path / "theirs", flags=faiss.IO_FLAG_MMAP)
    np.testing.assert_equal(ours_found(mapped), ours_found(ours))
    library.call("faiss_write_index_fname", ours, bytes(tmp_path / "ours"))
    assert_same(ours_found(ours), faiss.read_index(str(tmp_path / "ours")).search(queries, K))
    return ours


UNTIDY = ["IVF2,SQ8", "IVF2,Flat", "PCA4,IVF2,Flat", "IDMap,IVF2,SQ8", "IDMap2,PCA8,IVF2,PQ4x4np", "IVF2,SQ4,RFlat"]
UNTIDY += ["IDMap2,PCA8,IVF2,SQ4,RFlat", "RR,IDMap,IVF2,Flat"]


@pytest.mark.parametrize("description", UNTIDY)
@pytest.mark.parametrize("cause", ["NaN", "removal"])
def test_an_ivf_file_opens_with_the_rows_that_its_lists_hold(description, cause, tmp_path):
    theirs = faiss.index_factory(D, description)
    theirs.train(rows)
    data = rows.copy()
    if cause == "NaN":
        data[[0, 300], 3] = np.nan
    theirs.add_with_ids(data, ids) if takes_ids(description) else theirs.add(data)
    lists = faiss.extract_index_ivf(theirs)
    if cause == "removal":
        lists.remove_ids(np.arange(5, 400, 3))
    held = lists.invlists.compute_ntotal()
    assert held < len(rows)
    ours = through_a_file(theirs, tmp_path)
    assert library.functions.faiss_Index_ntotal(ours) == held
    assert_same(ours_found(ours), theirs.search(queries, K))


def test_a_removal_through_their_id_map_leaves_each_row_its_id(tmp_path):
    theirs = theirs_built("IDMap,IVF3,Flat", faiss.METRIC_L2)
    theirs.remove_ids(ids[:100])
    exact = faiss.index_factory(D, "IDMap,Flat")
    exact.add_with_ids(rows[100:], ids[100:])
    assert_same(ours_found(through_a_file(theirs, tmp_path)), exact.search(queries, K))
    theirs.add_with_ids(rows[:100], ids[:100])
    with pytest.raises(RuntimeError, match="two rows with the number 500"):
        through_a_file(theirs, tmp_path)


@pytest.mark.parametrize("kind", [faiss.DirectMap.Array, faiss.DirectMap.Hashtable])
@pytest.mark.parametrize("count", [0, 600])
def test_a_direct_map_keeps_its_kind(kind, count, tmp_path):
    theirs = faiss.index_factory(D, "IVF2,Flat")
    theirs.train(rows)
    theirs.set_direct_map_type(kind)
    theirs.add(rows[:count])
    through_a_file(theirs, tmp_path)
    back = faiss.read_index(str(tmp_path / "ours"))
    assert back.direct_map.type == kind
    for key in range(0, count, 50):
        np.testing.assert_array_equal(back.reconstruct(key), rows[key])


def test_their_file_with_l2norm_and_a_rerank_gives_the_cosine_neighbours(tmp_path):
    theirs = theirs_built("L2norm,IVF3,SQ8,RFlat", faiss.METRIC_INNER_PRODUCT)
    exact = theirs_built("L2norm,Flat", faiss.METRIC_INNER_PRODUCT)
    assert_same(ours_found(through_a_file(theirs, tmp_path)), exact.search(queries, K))


@pytest.mark.parametrize("description", ["RR,IVF8_HNSW8,PQ4x4np", "IVF8,PQ4x4np,RFlat", "PQ8x4np", "HNSW8"])
def test_every_setting_that_their_tuner_prints_is_taken(description, tmp_path):
    theirs = theirs_built(description, faiss.METRIC_L2)
    ours = through_a_file(theirs, tmp_path)
    their_space, space = faiss.ParameterSpace(), library.make("faiss_ParameterSpace_new")
    their_space.initialize(theirs)
    assert their_space.n_combinations() > 1
    for number in range(their_space.n_combinations()):
        settings = their_space.combination_name(number)
        library.call("faiss_ParameterSpace_set_index_parameters", space, ours, settings.encode())


def test_a_hamming_threshold_is_kept_in_a_pq_file(tmp_path):
    theirs = theirs_built("PQ4np", faiss.METRIC_L2)
    unfiltered = theirs.search(queries, K)
    faiss.ParameterSpace().set_index_parameters(theirs, "ht=14")
    assert (theirs.search(queries, K)[1] != unfiltered[1]).any()
    assert_same(ours_found(through_a_file(theirs, tmp_path)), theirs.search(queries, K))


@pytest.mark.parametrize("base_only", [False, True])
@pytest.mark.parametrize("code", ["Flat", "SQfp16", "SQ8_direct_signed"])
def test_a_cagra_file_gives_the_neighbours(code, base_only, tmp_path):
    theirs, storage = faiss.IndexHNSWCagra(D, 8), faiss.index_factory(D, code)
    theirs.storage, theirs.own_fields = storage, False
    theirs.add(rows_for(code))
    theirs.hnsw.efSearch = 600
    if base_only:
        theirs.base_level_only, theirs.hnsw.entry_point, theirs.hnsw.max_level = True, -1, -1
    faiss.write_index(theirs, str(tmp_path / "theirs"))
    ours = ours_read(tmp_path / "theirs")
    assert_same(ours_found(ours), storage.search(queries, K))
    library.call("faiss_write_index_fname", ours, bytes(tmp_path / "ours"))
    assert_same(ours_found(ours), faiss.read_index(str(tmp_path / "ours")).search(queries, K))


def test_their_graph_can_be_changed_here_and_then_there(tmp_path):
    ours = through_a_file(theirs_built("HNSW8", faiss.METRIC_L2), tmp_path)
    library.call("faiss_Index_remove_ids", ours, library.make("faiss_IDSelectorRange_new", 0, 100), None)
    library.call("faiss_Index_add", ours, 50, rows[:50])
    library.call("faiss_write_index_fname", ours, bytes(tmp_path / "ours"))
    back = faiss.read_index(str(tmp_path / "ours"))
    assert_same(ours_found(ours), faiss.knn(queries, np.vstack([rows[100:], rows[:50]]), K))
    back.add(rows[50:100])
    assert_same(back.search(queries, K), faiss.knn(queries, np.roll(rows, -100, axis=0), K))


@pytest.mark.parametrize("metric", [faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT])
def test_our_build_serves_faiss_as_well_as_its_own(metric, tmp_path):
    data = np.random.default_rng(3).standard_normal((5500, D), np.float32)
    asked, base = data[:500], data[500:]
    theirs, ours = faiss.index_factory(D, "HNSW8", metric), ours_empty("HNSW8", metric)
    theirs.add(base)
    library.call("faiss_Index_add", ours, len(base), base)
    library.call("faiss_write_index_fname", ours, bytes(tmp_path / "ours"))
    truth = faiss.knn(asked, base, K, metric)[1]
    own, built = (
        faiss.eval_intersection(index.search(asked, K)[1], truth) / truth.size
        for index in (theirs, faiss.read_index(str(tmp_path / "ours")))
    )
    assert built >= own - 0.01


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 8])
def test_lloyd_max_levels_are_as_good_as_those_of_faiss(bits, tmp_path):
    unit = np.random.default_rng(bits).standard_normal((4000, 64)).astype(np.float32) / 8
    theirs = faiss.index_factory(64, f"SQtqmse{bits}")
    theirs.train(unit)
    ours = library.make("faiss_index_factory", ctypes.c_int(64), f"SQtqmse{bits}".encode(), ctypes.c_int(1))
    library.call("faiss_Index_train", ours, len(unit), unit)
    library.call("faiss_Index_add", ours, len(unit), unit)
    library.call("faiss_write_index_fname", ours, bytes(tmp_path / "ours"))
    loaded = faiss.read_index(str(tmp_path / "ours"))
    stored = loaded.reconstruct_n(0, len(unit))
    assert np.array_equal(stored, loaded.sa_decode(loaded.sa_encode(unit)))
    assert np.mean((stored - unit) ** 2) <= 1.05 * np.mean((theirs.sa_decode(theirs.sa_encode(unit)) - unit) ** 2)


def test_faiss_reads_every_kind_of_file_of_version_2():
    folder = Path(__file__).parents[1] / "formats"
    files = sorted(path for path in (folder / "v2").iterdir() if path.suffix in (".index", ".binary"))
    assert len(files) > 140
    for path in files:
        if path.name == "ITQ4_Flat.new.index":  # Faiss refuses an untrained ITQ, with or without a trailer.
            continue
        read = faiss.read_index if path.suffix == ".index" else faiss.read_index_binary
        assert read(str(path)).d == int.from_bytes(path.read_bytes()[4:8], "little"), path


@pytest.mark.parametrize("description", ["IVF6,Flat", "IVF6,SQ8"])
@pytest.mark.parametrize("flags", [0, 3])
def test_lists_in_a_separate_file_load(description, flags, tmp_path):
    theirs = theirs_built(description, faiss.METRIC_L2)
    expected = theirs.search(queries, K)
    (made := tmp_path / "made").mkdir()
    lists = faiss.OnDiskInvertedLists(theirs.nlist, theirs.code_size, str(made / "lists.ivfdata"))
    for number in range(theirs.nlist):
        size = theirs.invlists.list_size(number)
        lists.add_entries(number, size, theirs.invlists.get_ids(number), theirs.invlists.get_codes(number))
    theirs.replace_invlists(lists, False)
    faiss.write_index(theirs, str(made / "index"))
    moved = made.rename(tmp_path / "moved")
    ours = ctypes.c_void_p()
    library.call("faiss_read_index_fname", bytes(moved / "index"), flags, ctypes.byref(ours))
    assert_same(ours_found(ours, queries), expected)
    for size, cause in [(100, "does not lie within"), (None, "neither there nor beside")]:
        os.truncate(moved / "lists.ivfdata", size) if size else os.remove(moved / "lists.ivfdata")
        with pytest.raises(RuntimeError, match=cause):
            ours_read(moved / "index")
