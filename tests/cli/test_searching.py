"""What build and search answer, and the forms in which they write it."""

import io
import os
import resource
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from samples import IDS, QUERIES, VECTORS, nearest


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize("description", ["Flat", "IVF8,Flat --set nprobe=8"])
def test_an_exact_index_agrees_with_numpy(on_device, description, metric):
    report = on_device.json(f"build vectors.npy -o made.index --metric {metric} --description {description}")
    assert (report["vectors"], report["dimensions"], report["device"]) == (1000, 12, on_device.device)
    ids, distances = on_device.neighbours("made.index queries.npy -k 3")
    rows, scores = nearest(k=3, metric=metric)
    assert (ids.dtype, distances.dtype) == (np.int64, np.float32)
    np.testing.assert_array_equal(ids, rows)
    np.testing.assert_allclose(distances, scores, rtol=1e-6 if metric == "cosine" else 0)


@pytest.mark.parametrize(
    ("given", "made"),
    [
        ("Flat", "IDMap,L2norm,Flat"),
        ("IDMap2,Flat", "IDMap2,L2norm,Flat"),
        ("L2norm,Flat,IDMap", "L2norm,Flat,IDMap"),
        ("IVF8,Flat --set nprobe=8", "L2norm,IVF8,Flat"),
        ("IVF8,SQ4,RFlat --set nprobe=8,k_factor_rf=500", "IDMap,L2norm,IVF8,SQ4,Refine(L2norm,Flat)"),
        ("HNSW16 --set efSearch=1000", "IDMap,L2norm,HNSW16"),
    ],
)
def test_cosine_and_ids_complete_the_description(nearside, given, made):
    np.save("ids.npy", IDS)
    report = nearside.json(f"build vectors.npy -o made.index --ids ids.npy --metric cosine --description {given}")
    assert report["description"] == made
    ids, distances = nearside.neighbours("made.index queries.npy -k 2")
    rows, scores = nearest(k=2, metric="cosine")
    np.testing.assert_array_equal(ids, IDS[rows])
    np.testing.assert_allclose(distances, scores, rtol=1e-6)


def test_a_multi_index_counts_as_lists(nearside):
    np.save("ids.npy", IDS)
    build = "build vectors.npy -o made.index --ids ids.npy --description IMI2x2,PQ4x4"
    assert nearside.json(build)["description"] == "IMI2x2,PQ4x4"
    assert "does not keep ht" in nearside.refusal(f"{build} --set ht=3")


@pytest.mark.parametrize("description", ["PQ4x4", "IDMap,RR,PQ4x4,RFlat"])
def test_a_pq_file_keeps_ht(nearside, description):
    nearside.text(f"build vectors.npy -o plain.index --description {description}")
    nearside.text(f"build vectors.npy -o filtered.index --description {description} --set ht=3")
    ids = nearside.neighbours("filtered.index queries.npy")[0]
    np.testing.assert_array_equal(ids, nearside.neighbours("plain.index queries.npy --set ht=3")[0])
    assert (ids != nearside.neighbours("plain.index queries.npy")[0]).any()


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_knn_gives_what_a_search_gives_after_each_vector_itself(on_device, metric):
    np.save("rows.npy", np.random.default_rng(0).standard_normal((300, 12), np.float32))
    on_device.text(f"build rows.npy -o rows.index --metric {metric}")
    ids, distances = on_device.neighbours("rows.index rows.npy -k 4")
    report = on_device.json(f"knn rows.npy -k 3 --metric {metric} --approximate -o ids.npy --distances near.npy")
    assert (report["vectors"], report["device"]) == (300, on_device.device)
    np.testing.assert_array_equal(np.load("ids.npy"), ids[:, 1:])
    np.testing.assert_array_equal(np.load("near.npy"), distances[:, 1:])
    assert "expected a name that ends in .npy" in on_device.refusal("knn rows.npy -o ids.tsv")


def test_a_graph_is_tuned_by_ef_search(on_device):
    on_device.text("build vectors.npy -o graph.index --description HNSW4")
    report = on_device.json("tune graph.index queries.npy --recall 0.99")
    assert report["reached"] and report["settings"].startswith("efSearch=")


def test_an_id_map_with_no_ids_numbers_the_rows(nearside):
    nearside.text("build vectors.npy -o made.index --description IDMap,Flat")
    np.testing.assert_array_equal(nearside.neighbours("made.index queries.npy")[0], nearest()[0])


def test_training_draws_from_all_of_a_sorted_file_and_the_same_rows_each_time(nearside):
    np.save("sorted.npy", np.arange(40_000, dtype=np.float32)[:, None])
    np.save("ends.npy", np.array([[0], [39_999]], np.float32))
    for name in ["a", "b"]:
        assert nearside.json(f"build sorted.npy -o {name} --description SQ8 --train-rows 500")["train_rows"] == 500
    assert Path("a").read_bytes() == Path("b").read_bytes()
    assert nearside.neighbours("a ends.npy -k 1")[1].max() < 1000**2


def test_a_setting_of_search_overrules_the_stored_one(nearside):
    assert (nearside.neighbours("lists.index queries.npy")[0] != nearest()[0]).any()
    np.testing.assert_array_equal(nearside.neighbours("lists.index queries.npy --set nprobe=16")[0], nearest()[0])


def test_every_output_holds_the_same_bits_over_several_chunks(nearside):
    queries = np.random.default_rng(2).standard_normal((17_000, 2)).astype(np.float32)
    np.save("many.npy", queries)
    np.save("few.npy", queries[:9] / 3)
    nearside.text("build few.npy -o made.index")
    ids, distances = nearside.neighbours("made.index many.npy -k 2")
    np.testing.assert_array_equal(ids, nearest(queries[:9] / 3, queries, k=2)[0])

    text = nearside.text("search made.index many.npy -k 2")
    assert nearside.json("search made.index many.npy -k 2 -o table.tsv")["queries"] == 17_000
    assert Path("table.tsv").read_text() == text and text.startswith("query\trank\tid\tdistance\n")
    table = np.loadtxt(io.StringIO(text), np.float32, skiprows=1).T
    np.testing.assert_array_equal(table, [np.arange(34_000) // 2, [1, 2] * 17_000, ids.ravel(), distances.ravel()])

    results = nearside.json("search made.index many.npy -k 2")["results"]
    assert [result["ids"] for result in results] == ids.tolist()
    np.testing.assert_array_equal(np.float32([result["distances"] for result in results]), distances)


def test_only_an_array_is_padded(nearside):
    np.save("two.npy", np.float32([[0, 0], [3, 4]]))
    np.save("ids.npy", [123_456, 7])
    np.save("one.npy", np.float32([[3, 3]]))
    nearside.text("build two.npy --ids ids.npy -o made.index")
    made = Path("made.index")  # An add refuses the id -1, but a file with no trailer may hold it.
    made.write_bytes(made.read_bytes()[:-48].replace(np.int64(123_456).tobytes(), np.int64(-1).tobytes()))
    ids, distances = nearside.neighbours("made.index one.npy -k 3")
    assert (ids.tolist(), distances.tolist()) == ([[7, -1, -1]], [[1, 18, np.finfo(np.float32).max]])
    assert nearside.json("search made.index one.npy -k 16777216") == {
        "results": [{"ids": [7, -1], "distances": [1, 18]}]
    }
    nearside.text("search made.index one.npy -k 3 -o table.tsv --distances distances.npy")
    assert Path("table.tsv").read_text() == "query\trank\tid\tdistance\n0\t1\t7\t1\n0\t2\t-1\t18\n"


def test_a_distance_that_overflows_still_gives_json(nearside):
    np.save("large.npy", np.float32([[1e30]]))
    nearside.text("build large.npy --metric ip -o made.index")
    assert nearside.json("search made.index large.npy") == {"results": [{"ids": [0], "distances": [None]}]}


def test_no_queries_give_no_results(nearside):
    np.save("none.npy", QUERIES[:0])
    assert nearside.json("search flat.index none.npy") == {"results": []}
    assert nearside.text("search flat.index none.npy") == "query\trank\tid\tdistance\n"
    assert nearside.neighbours("flat.index none.npy")[0].shape == (0, 10)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("build vectors.npy -o ./vectors.npy", "would replace vectors.npy"),
        ("build vectors.npy -o link.npy", "would replace vectors.npy"),
        ("build vectors.npy -o .", "found a folder; expected a file to write"),
        ("build vectors.npy -o absent/x", "cannot write absent/x: No such file or directory"),
        ("build vectors.npy -o flat.index --description IVF8,Flot", "Flot"),
        ("build vectors.npy -o flat.index --description IVF4096,Flat", "cannot train on 1000 vectors"),
        ("build vectors.npy -o flat.index --set nprobe=4", '"nprobe" does not apply'),
        ("build vectors.npy -o x --description IVF8,Flat --set max_codes=9", "a file does not keep max_codes"),
        ("build vectors.npy -o x --description IVF8,PQ4x4 --set nprobe=2,ht=5", "IVF-PQ does not keep ht"),
        ("search flat.index queries.npy -o queries.npy", "would replace queries.npy"),
        ("search flat.index queries.npy -o x.npy --distances x.npy", "would replace x.npy"),
        ("search flat.index queries.npy -o x.csv", 'found "x.csv"; expected a name that ends in .npy or .tsv'),
        (
            "search flat.index queries.npy -o x.npy --distances y.tsv",
            'found "y.tsv"; expected a name that ends in .npy',
        ),
        ("search lists.index queries.npy -o vectors.npy --set nprobe", "each must be a name and a number"),
        ("tune lists.index queries.npy -o queries.npy", "would replace queries.npy"),
    ],
)
def test_a_refused_job_changes_no_file(nearside, line, cause):
    os.symlink("vectors.npy", "link.npy")
    assert cause in nearside.refusal(line)


def test_a_failed_write_keeps_the_old_file(nearside):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    for line in ["build vectors.npy -o lists.index", "search flat.index queries.npy -o vectors.npy"]:
        assert nearside.refusal(line, preexec_fn=limit) == f"cannot write {line.split()[-1]}: File too large"
    with open("/dev/full", "w") as full:
        assert "No space left" in nearside.refusal("search flat.index queries.npy", stdout=full)


def test_a_replaced_file_keeps_its_links_and_permissions(nearside):
    os.chmod("lists.index", 0o640)
    os.symlink("lists.index", "current")
    nearside.text("build vectors.npy -o current")
    assert Path("current").is_symlink() and os.stat("lists.index").st_mode & 0o777 == 0o640
    assert Path("lists.index").read_bytes() == Path("flat.index").read_bytes()


def test_an_output_goes_where_a_dangling_link_leads(nearside):
    for line, target in [("build vectors.npy", "later.index"), ("search flat.index queries.npy", "later.npy")]:
        os.symlink(target, f"to-{target}")
        nearside.text(f"{line} -o to-{target}")
        assert Path(f"to-{target}").is_symlink() and Path(target).is_file()


def test_the_report_stays_out_of_the_index_when_standard_output_is_closed(nearside):
    nearside.text("tune lists.index queries.npy -o a")
    status, _, errors = nearside.run("tune lists.index queries.npy -o b", preexec_fn=lambda: os.close(1))
    assert Path("a").read_bytes() == Path("b").read_bytes()
    assert status == 1 and "cannot write the standard output" in errors


def test_a_signal_leaves_no_draft(nearside):
    os.mkfifo("slow.index")  # Nothing writes to it, so the search waits with its output open.
    before = set(os.listdir())
    with nearside.start("search slow.index queries.npy -o vectors.npy") as process:
        while set(os.listdir()) == before and process.poll() is None:
            time.sleep(0.005)
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert set(os.listdir()) == before
    np.testing.assert_array_equal(np.load("vectors.npy"), VECTORS)
