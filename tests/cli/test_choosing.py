"""build --recall, and where the rows that re-rank lie."""

import numpy as np
import pytest


def test_build_chooses_an_index_that_fits_and_reaches_the_recall(on_device):
    random = np.random.default_rng(1)
    rows = (random.standard_normal((20_200, 10)) @ random.standard_normal((10, 64))).astype(np.float32)
    np.save("many.npy", rows[200:])
    np.save("asked.npy", rows[:200])
    report = on_device.json("build many.npy -o chosen.index --recall 0.85 --memory 3M")
    assert report["description"].startswith("RR,IVF512,RaBitQ")
    assert report["settings"].startswith("nprobe=") and report["recall"] >= 0.85
    found = on_device.neighbours("chosen.index asked.npy")[0]
    truth = ((rows[200:] ** 2).sum(1) - 2 * rows[:200] @ rows[200:].T).argsort(1)[:, :10]
    assert (found[:, :, None] == truth[:, None, :]).any(2).mean() > 0.81
    assert "the smallest" in on_device.refusal("build many.npy -o none.index --recall 0.85 --memory 10K")


def test_a_small_file_stays_exact(nearside):
    assert nearside.json("build vectors.npy -o chosen.index --recall 0.9")["description"] == "Flat"
    assert "excludes" in nearside.refusal("build vectors.npy -o x --recall 0.9 --description Flat", status=2)


def test_rabitq_gets_a_rotation(nearside):
    for given, made in [("IVF8,RaBitQ4", "RR,IVF8,RaBitQ4"), ("HNSW8,RaBitQ", "RR,HNSW8,RaBitQ"), ("RR,RaBitQ",) * 2]:
        assert nearside.json(f"build vectors.npy -o coded.index --description {given}")["description"] == made


@pytest.mark.parametrize("rerank", ["RFlat", "Refine(SQ8)"])
def test_answers_are_the_same_wherever_the_rows_that_rerank_lie(on_device, rerank):
    answers = []
    for place in "host", "file":
        on_device.text(f"build vectors.npy -o r.index --description SQ4,{rerank} --set k_factor_rf=4 --rerank {place}")
        answers += [on_device.neighbours(f"r.index queries.npy {option}") for option in ("", f"--rerank {place}")]
    for ids, distances in answers[1:]:
        np.testing.assert_array_equal(ids, answers[0][0])
        np.testing.assert_array_equal(distances, answers[0][1])
