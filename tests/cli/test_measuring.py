"""The recalls of tune and bench are those that NumPy gets from a search with the same settings."""

import json
from pathlib import Path

import numpy as np
import pytest
from samples import IDS, QUERIES, VECTORS, counted, nearest, recall, vecs


def recall_by_search(command, line, truth):
    return pytest.approx(recall(command.neighbours(line)[0], truth))


def test_tune_stores_the_fewest_probes_that_reach_the_recall(on_device):
    report = on_device.json("tune lists.index queries.npy --recall 0.9 -o lists.index")
    assert report["reached"] and report["device"] == on_device.device
    assert 0.9 <= report["recall"] == recall_by_search(on_device, "lists.index queries.npy", nearest()[0])
    fewer = int(report["settings"].removeprefix("nprobe=")) - 1
    assert recall(on_device.neighbours(f"lists.index queries.npy --set nprobe={fewer}")[0], nearest()[0]) < 0.9


def test_tune_prints_settings_that_search_takes(nearside):
    nearside.text("build vectors.npy -o made.index --description IVF8,PQ3x4,RFlat")
    report = nearside.json("tune made.index queries.npy")
    assert "k_factor_rf=" in report["settings"]
    line = f"made.index queries.npy --set {report['settings']}"
    assert 0.95 <= report["recall"] == recall_by_search(nearside, line, nearest()[0])


def test_tune_fails_and_writes_nothing_below_the_recall(nearside):
    nearside.text("build vectors.npy -o made.index --description IVF8,PQ2x4")
    assert "give them with --vectors" in nearside.refusal("tune made.index queries.npy")
    status, out, errors = nearside.run("tune made.index queries.npy --vectors vectors.npy -o tuned.index --json")
    report = json.loads(out)
    assert status == 1 and "no settings reach a recall of 0.95" in errors
    assert not report["reached"] and not Path("tuned.index").exists()
    assert report["recall"] == recall_by_search(nearside, "made.index queries.npy --set nprobe=8", nearest()[0])


def test_bench_gives_a_row_for_each_setting(on_device):
    line = "bench lists.index queries.npy --vectors vectors.npy --set nprobe=2 --set nprobe=16 --batch 16 --seconds 0"
    report = on_device.json(line)
    assert (report["vectors"], report["queries"], report["batch"], report["device"]) == (1000, 40, 16, on_device.device)
    few, every = report["runs"]
    assert 1 > few["recall"] == recall_by_search(on_device, "lists.index queries.npy --set nprobe=2", nearest()[0])
    assert (every["settings"], every["recall"], every["calls"]) == ("nprobe=16", 1, 3)
    # Of three calls, the median and the longest are two, so they bound the total.
    total_ms = 1000 * 40 / every["queries_per_second"]
    assert every["p50_ms"] + every["p99_ms"] < total_ms <= (2 * every["p50_ms"] + every["p99_ms"]) * (1 + 1e-9)


@pytest.mark.parametrize(
    ("description", "metric", "more"),
    [
        ("SQ4", "l2", ""),
        ("SQ4", "ip", ""),
        ("SQ4", "cosine", ""),
        ("LSH32r", "l2", ""),
        ("PCA6,Flat", "l2", ""),
        ("PCA6,IDMap,Flat", "l2", ""),
        ("IVF8,SQ4", "cosine", "--ids ids.npy"),
    ],
)
def test_bench_takes_its_truth_by_the_metric_and_ids_of_the_index(nearside, description, metric, more):
    np.save("ids.npy", IDS)
    nearside.text(f"build vectors.npy -o made.index --description {description} --metric {metric} --ids ids.npy")
    (run,) = nearside.json(f"bench made.index queries.npy --vectors vectors.npy --seconds 0 {more}")["runs"]
    assert run["recall"] == recall_by_search(nearside, "made.index queries.npy", IDS[nearest(metric=metric)[0]])


def test_an_id_map_behind_a_transform_gets_row_numbers(nearside):
    nearside.text("build vectors.npy -o made.index --description Pad16,IDMap,Flat")
    assert recall(nearside.neighbours("made.index queries.npy")[0], nearest()[0]) == 1


@pytest.mark.parametrize("name", ["truth.npy", "truth.ivecs", "truth.ibin"])
def test_bench_uses_the_first_k_of_a_file_of_truth(nearside, name):
    truth = nearest(k=20)[0]
    np.save("truth.npy", np.asfortranarray(truth))
    Path("truth.ivecs").write_bytes(vecs(truth, "<i4"))
    Path("truth.ibin").write_bytes(counted(truth, "<i4"))
    (run,) = nearside.json(f"bench lists.index queries.npy -k 5 --truth {name} --seconds 0")["runs"]
    assert run["recall"] == recall_by_search(nearside, "lists.index queries.npy -k 5", truth[:, :5])


def test_bench_with_no_truth_gives_no_recall(nearside):
    assert nearside.json("bench flat.index queries.npy --seconds 0")["runs"][0]["recall"] is None
    header, row = nearside.text("bench lists.index queries.npy --set nprobe=3 --seconds 0").splitlines()[-2:]
    assert row.startswith("nprobe=3") and row[header.index("recall")] == "-"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tune flat.index queries.npy", "found an index with nothing to tune; expected IVF, HNSW or RFlat"),
        ("tune lists.index none.npy", "found float32 of shape (0, 12); expected at least one vector"),
        ("bench flat.index queries.npy -k 16777216", "shape (40, 12); expected at most 4 queries with -k 16777216"),
        ("bench flat.index queries.npy --vectors queries.npy", "(40, 12); expected the 1000 vectors of the index"),
        ("bench flat.index queries.npy --truth queries.npy", "found float32 of shape (40, 12); expected integer ids"),
        ("bench flat.index queries.npy --truth ids.npy", "found int64 of shape (1000,); expected two axes"),
        (
            "bench flat.index queries.npy --truth truth.npy -k 11",
            "(40, 10); expected 40 rows, one for each query, of at least 11",
        ),
        ("bench flat.index vectors.npy --truth truth.npy", "(40, 10); expected 1000 rows"),
        ("bench flat.index queries.npy --vectors vectors.npy --ids ids.npy", "expected only those of ids.npy"),
        ("bench lists.index queries.npy --seconds 600 --set nprobe=1 --set probes=2", '"probes" does not apply'),
        ("bench lists.index queries.npy --set nprobe=1,max_codes=9 --set nprobe=2", "expected the same names"),
    ],
)
def test_what_cannot_be_measured_is_refused(nearside, line, cause):
    np.save("none.npy", QUERIES[:0])
    np.save("ids.npy", IDS)
    np.save("truth.npy", nearest()[0])
    assert cause in nearside.refusal(line)


def test_forgotten_ids_are_noticed(nearside):
    np.save("ids.npy", np.arange(len(VECTORS)) + 5000)
    nearside.text("build vectors.npy -o made.index --description IVF8,SQ8 --ids ids.npy")
    assert "since --ids is not given" in nearside.refusal("tune made.index queries.npy --vectors vectors.npy")
