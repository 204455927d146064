"""Data as benchmarks and pipelines leave it: many files, big-ann-benchmarks' formats, and indexes to ask about."""

import resource
from pathlib import Path

import numpy as np
import pytest
from samples import IDS, QUERIES, VECTORS, counted, nearest, recall, vecs


@pytest.mark.parametrize(
    ("name", "dtype", "shift"), [("a.u8bin", "u1", 100), ("a.i8bin", "i1", -100), ("a.f16bin", "<f2", 0)]
)
def test_narrow_bin_files(nearside, name, dtype, shift):
    Path(name).write_bytes(counted(VECTORS + shift, dtype))
    np.save("shifted.npy", QUERIES + shift)
    nearside.text(f"build {name} -o made.index")
    np.testing.assert_array_equal(nearside.neighbours("made.index shifted.npy"), nearest())


def test_several_files_are_one_set_of_vectors(nearside):
    np.save("a.npy", VECTORS[:300])
    np.save("b.npy", VECTORS[:0])
    Path("c.fvecs").write_bytes(vecs(VECTORS[300:301], "<f4"))
    Path("d.u8bin").write_bytes(counted(VECTORS[301:], "u1"))
    np.save("ids.npy", IDS)
    parts = "a.npy b.npy c.fvecs d.u8bin"
    for options in "--description IVF8,SQ8 --train-rows 500 --ids ids.npy", "--description HNSW8":
        nearside.text(f"build {parts} -o parts.index {options}")
        nearside.text(f"build vectors.npy -o whole.index {options}")
        assert Path("parts.index").read_bytes() == Path("whole.index").read_bytes()
    bench = "bench lists.index queries.npy --seconds 0 --vectors"
    assert len({nearside.json(f"{bench} {files}")["runs"][0]["recall"] for files in (parts, "vectors.npy")}) == 1
    nearside.text(f"knn {parts} -k 3 -o graph.npy")
    np.testing.assert_array_equal(np.load("graph.npy"), nearest(queries=VECTORS, k=4)[0][:, 1:])


def test_more_files_than_may_be_open(nearside):
    names = [f"part-{i}.npy" for i in range(200)]
    for name, part in zip(names, np.split(VECTORS, 200), strict=True):
        np.save(name, part)
    nearside.text(["build", *names, "-o", "x"], preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)))
    assert Path("x").read_bytes() == Path("flat.index").read_bytes()


def test_one_wrong_file_among_several_is_named(nearside):
    np.save("narrow.npy", VECTORS[:, :8])
    np.save("nan.npy", np.where(np.arange(5)[:, None] == 3, np.nan, VECTORS[:5]))
    assert nearside.refusal("build vectors.npy narrow.npy -o x").endswith("of 12 dimensions, as in vectors.npy")
    assert nearside.refusal("build vectors.npy nan.npy -o x").startswith("nan.npy: found NaN in row 3")
    assert "would replace queries.npy" in nearside.refusal("build vectors.npy queries.npy -o queries.npy")
    assert "found 1040 vectors" in nearside.refusal("tune lists.index queries.npy --vectors vectors.npy queries.npy")


@pytest.mark.parametrize("name", ["bigann-10M", "gt100.bin", "GT.public.ibin"])
def test_truth_with_distances(nearside, name):
    ids, distances = nearest(k=20)
    Path(name).write_bytes(counted(ids, "<u4") + distances.astype("<f4").tobytes())
    (run,) = nearside.json(f"bench lists.index queries.npy --truth {name} --seconds 0")["runs"]
    assert run["recall"] == round(recall(nearside.neighbours("lists.index queries.npy")[0], ids[:, :10]), 4)


@pytest.mark.parametrize("description", ["IVF32,Flat", "IVF32,PQ4x4,RFlat"])
def test_a_default_build_of_lists_is_tuned(on_device, description):
    report = on_device.json(f"build vectors.npy -o made.index --description {description}")
    assert 0.95 <= report["recall"] < 0.99
    assert on_device.json("info made.index")["settings"] == report["settings"]
    assert recall(on_device.neighbours("made.index queries.npy")[0], nearest()[0]) > 0.9


def test_tuning_stops_where_the_codes_set_the_limit(nearside):
    report = nearside.json("build vectors.npy -o made.index --description IVF64,PQ2x2")
    assert report["recall"] < 0.6 and int(report["settings"].removeprefix("nprobe=")) < 64
    assert "recall" not in nearside.json("build vectors.npy -o made.index --description IVF64,Flat --set nprobe=3")


@pytest.mark.parametrize(
    "description",
    ["Flat", "IDMap2,HNSW8,SQ8", "PCAR8,IVF4,PQ4x4,RFlat", "RR12,IVF4_HNSW8,RaBitQ4,Refine(RR12,SQ8)", "LSH20rt"],
)
def test_info_gives_the_description_back(nearside, description):
    nearside.text(f"build vectors.npy -o made.index --description {description}")
    assert nearside.json("info made.index")["description"] == description


def test_info_of_an_index(nearside):
    nearside.text("build vectors.npy -o made.index --description IVF8,SQ8 --metric cosine --set nprobe=3")
    report = nearside.json("info made.index")
    assert report.pop("host_bytes") > 12_000
    assert report == {
        "description": "L2norm,IVF8,SQ8",
        "vectors": 1000,
        "dimensions": 12,
        "metric": "cosine",
        "trained": True,
        "settings": "nprobe=3",
        "lists": 8,
        "file_bytes": Path("made.index").stat().st_size,
        "device_bytes": 0,
    }
    assert "cannot load vectors.npy as an index" in nearside.refusal("info vectors.npy")
