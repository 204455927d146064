"""RaBitQ, re-ranking from a file, and advice."""

import numpy as np
import pytest

import nearside
from nearside import faiss

VECTORS = np.random.default_rng(0).standard_normal((2_000, 64), np.float32)


def built(description, device):
    index = nearside.Index(64, description, device=device)
    index.train(VECTORS)
    index.add(VECTORS)
    return index


@pytest.mark.parametrize("description", ["RaBitQ", "RaBitQfs3", "RR64,IVF4,RaBitQ5", "IVF4,RaBitQfs_64,RFlat"])
def test_a_file_names_its_rabitq_code(description):
    assert nearside.Index.from_bytes(built(description, "cpu").to_bytes(), device="cpu").description == description


def test_rows_that_rerank_may_lie_in_a_file(device, tmp_path):
    index = built("RR,RaBitQ2,Refine(SQ8)", device)
    wanted = index.search(VECTORS[:5], 3)
    index.rerank_from(tmp_path)
    index.save(tmp_path / "index")
    again = nearside.Index.load(tmp_path / "index", device=device, rerank_in_file=True)
    for each in index, again:
        np.testing.assert_array_equal(each.search(VECTORS[:5], 3), wanted)
    assert again.description == f"RR{again.dim},RaBitQ2,Refine(SQ8)"


def test_advice_is_an_index_that_fits(device):
    advice = nearside.advise(3_000_000, 64, 0.8, memory=2**28, sample=VECTORS, metric="cosine", device=device)
    assert advice.description.startswith("L2norm,RR,IVF8192,RaBitQ") and advice.recall >= 0.8
    assert (
        nearside.Index(64, advice.description, metric="cosine", device=device).estimate(3_000_000) == advice.footprint
    )
    with pytest.raises(nearside.OverBudgetError, match="the smallest"):
        nearside.advise(3_000_000, 64, 0.8, memory=2**20, device=device)


def test_programs_for_faiss_can_use_them():
    index = faiss.index_factory(64, "RR,IVF4,RaBitQ4,Refine(SQ8)")
    index.train(VECTORS)
    index.add(VECTORS)
    index.k_factor = 4
    faiss.extract_index_ivf(index).nprobe = 4
    assert isinstance(index, faiss.IndexRefine) and not isinstance(index, faiss.IndexRefineFlat)
    assert index.search(VECTORS[:5], 1)[1].ravel().tolist() == [0, 1, 2, 3, 4]


def test_faiss_has_its_rabitq_classes():
    lists = faiss.IndexFlatL2(64), 64, 4, faiss.METRIC_L2
    for index, params in [
        (faiss.IndexRaBitQ(64, faiss.METRIC_L2, 3), faiss.RaBitQSearchParameters(qb=8)),
        (faiss.IndexRaBitQFastScan(64, faiss.METRIC_L2, 64, 3), None),
        (faiss.IndexIVFRaBitQ(*lists, True, 3), faiss.IVFRaBitQSearchParameters(nprobe=4, qb=8, centered=True)),
        (faiss.IndexIVFRaBitQFastScan(*lists, 32, True, 3), None),
    ]:
        index.qb = 8
        index.train(VECTORS)
        index.add(VECTORS)
        again = faiss.deserialize_index(faiss.serialize_index(index))
        assert type(again) is type(index) and (again.rabitq.nb_bits, again.code_size) == (3, 44)
        assert again.search(VECTORS[:3], 1, params=params)[1].ravel().tolist() == [0, 1, 2]


def test_shards_give_the_answers_of_one_index(device):
    index = built("RR,IVF4,RaBitQ4", device)
    shards = index.distribute([device] * 3)
    for each in shards, shards.copy(device=device):
        np.testing.assert_array_equal(each.search(VECTORS[:20], 10, nprobe=2), index.search(VECTORS[:20], 10, nprobe=2))


def test_a_durable_index_replays_its_codes(device, tmp_path):
    index = nearside.Index.open(tmp_path / "index", 64, "IDMap2,RR,IVF4,RaBitQ2,Refine(SQ8)", device=device)
    index.train(VECTORS)
    index.add(VECTORS, ids=np.arange(len(VECTORS)))
    index.upsert(VECTORS[:9] + 1, np.arange(9))
    replayed = nearside.Index.load(tmp_path / "index", device=device)
    np.testing.assert_array_equal(replayed.search(VECTORS[:20], 5), index.search(VECTORS[:20], 5))
    index.close()
