"""The GPU functions of nearside.faiss, and PyTorch tensors."""

import pickle

import numpy as np
import pytest
from support import assert_nearest

import nearside
import nearside.faiss as faiss  # noqa: PLR0402


def test_a_missing_gpu_is_an_error():
    with pytest.raises(nearside.NoDeviceError) as caught:
        faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), faiss.get_num_gpus(), faiss.IndexFlatL2(4))
    assert isinstance(caught.value, RuntimeError)


def test_places_in_lists_are_refused_as_results():
    options = faiss.GpuClonerOptions(indicesOptions=faiss.INDICES_IVF)
    with pytest.raises(nearside.UnsupportedError, match="INDICES_IVF"):
        faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), 0, faiss.index_factory(4, "IVF2,Flat"), options)


@pytest.mark.parametrize("description", ["Flat", "IVF4,Flat", "IVF4,PQ4x4", "IVF4,SQ8", "PCA8,IVF4,SQ8,RFlat"])
def test_copies_answer_alike(description, rows, gpu):
    index = faiss.index_factory(16, description)
    index.train(rows)
    index.add(rows)
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(1 << 24)
    hints = faiss.GpuClonerOptions(usePrecomputed=True, indicesOptions=faiss.INDICES_32_BIT)
    single = faiss.index_cpu_to_gpu(resources, gpu, index, hints)
    assert "device=0" in repr(single)
    assert isinstance(single, faiss.GpuIndex) == ("RFlat" not in description)
    replicas = faiss.index_cpu_to_gpus_list(index, gpus=[gpu, gpu])
    assert (type(replicas), replicas.count()) == (faiss.IndexReplicas, 2)
    back = faiss.index_gpu_to_cpu(single)
    assert type(back) is type(index)
    for each in single, replicas, back, faiss.index_cpu_to_all_gpus(index), pickle.loads(pickle.dumps(single)):
        np.testing.assert_array_equal(each.search(rows[:9], 3), index.search(rows[:9], 3))


def test_constructors(rows, gpu):
    resources, half = faiss.StandardGpuResources(), faiss.GpuIndexFlatConfig(useFloat16=True)
    on_cpu = faiss.IndexFlatL2(16)
    for index in (
        faiss.GpuIndexFlatL2(resources, 16),
        faiss.GpuIndexFlatL2(resources, 16, half),
        faiss.GpuIndexFlat(resources, on_cpu),
        faiss.GpuIndexIVFFlat(resources, 16, 1, faiss.METRIC_L2),
        faiss.GpuIndexIVFFlat(resources, on_cpu, 16, 1, faiss.METRIC_L2, faiss.GpuIndexIVFFlatConfig()),
        faiss.GpuIndexIVFScalarQuantizer(resources, 16, 1, faiss.ScalarQuantizer.QT_8bit_direct),
    ):
        index.train(rows)
        index.add(rows)
        assert index.getDevice() == gpu
        assert_nearest(index.search(rows[:5], 3), rows[:5], rows)
    product = faiss.GpuIndexIVFPQ(resources, 16, 4, 4, 8, faiss.METRIC_INNER_PRODUCT)
    assert (product.pq.M, product.quantizer.metric_type) == (4, faiss.METRIC_INNER_PRODUCT)


def test_shards_bits_and_kmeans(rows, gpu):
    shards = faiss.index_cpu_to_gpus_list(faiss.IndexFlatL2(16), faiss.GpuMultipleClonerOptions(shard=True), [gpu] * 2)
    shards.add(rows)
    assert (type(shards), shards.at(0).getDevice()) == (faiss.IndexShards, gpu)
    assert_nearest(shards.search(rows[:5], 3), rows[:5], rows)
    bits, codes = faiss.GpuIndexBinaryFlat(faiss.StandardGpuResources(), 128), rows.astype(np.uint8)
    bits.add(codes)
    np.testing.assert_array_equal(bits.search(codes[:5], 3), faiss.knn_hamming(codes[:5], codes, 3))
    assert faiss.Kmeans(16, 4, gpu=True).train(rows) == faiss.Kmeans(16, 4).train(rows)


@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_tensors_give_tensors_on_their_device(home, rows, device, torch, monkeypatch):
    monkeypatch.setenv("NEARSIDE_DEVICE", "cpu" if device == "cpu" else "gpu")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor, ids = torch.from_numpy(rows).to(home), torch.arange(600, device=home)
        index = faiss.index_factory(16, "IVF1,Flat")
        index.train(tensor)
        index.add_with_ids(tensor, ids)
        out = torch.empty((5, 3), device=home), torch.empty((5, 3), dtype=torch.int64, device=home)
        index.search(tensor[:5], 3, D=out[0], I=out[1])
        for found in (
            out,
            index.search(tensor[:5], 3),
            index.search_and_reconstruct(tensor[:5], 3)[:2],
            faiss.knn_gpu(faiss.StandardGpuResources(), tensor[:5], tensor, 3),
        ):
            assert [result.device.type for result in found] == [home] * 2
            assert_nearest([result.cpu().numpy() for result in found], rows[:5], rows)
        assert index.reconstruct_batch(ids[:4]).equal(tensor[:4])
        assert index.range_search(tensor[:2], 1)[2].equal(ids[:2])
        assert index.sa_decode(index.sa_encode(tensor)).equal(tensor)
        faiss.normalize_L2(tensor)
        assert tensor.norm(dim=1).allclose(torch.ones(600, device=home))
