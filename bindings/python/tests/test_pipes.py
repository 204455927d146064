import numpy as np
import pytest

import nearside

LABELLED = np.dtype([("vector", np.float32, 3), ("id", np.int64)], align=True)

PRODUCE = """
#include <nearside/pipe.cuh>
extern "C" __global__ void produce(nearside::Pipe pipe, int* refused) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const struct { float vector[3]; long long id; } packet = {{(float)i, 0, 0}, 10 * i};
  if (nearside::pipe_write(pipe, packet) == nearside::PipeResult::full) atomicAdd(refused, 1);
}
"""


def test_the_header_compiles_with_no_gpu(nvrtc):
    assert nearside.Program(PRODUCE, architecture="sm_80").kernel_names == ["produce"]


def test_the_host_writes_and_reads_in_order(gpu, rows):
    pipe = nearside.Pipe((np.float32, 16), 5)
    assert (pipe.capacity, pipe.packet.itemsize, pipe.read().shape) == (5, 64, (0, 16))
    assert pipe.write(rows[:6:2]) == 3
    np.testing.assert_array_equal(pipe.read(2), rows[:4:2])
    assert pipe.write(nearside.Buffer.copy_of(rows[5:])) == 4
    assert pipe.count() == 5
    np.testing.assert_array_equal(pipe.read(), rows[4:9])
    with pytest.raises(TypeError, match="float64"):
        pipe.write(np.zeros((1, 16)))
    with pytest.raises(nearside.InvalidArgumentError, match="each packet"):
        pipe.write(rows[:, :8])


def test_a_kernel_feeds_an_index_and_a_search(gpu, device):
    pipe, index = nearside.Pipe(LABELLED, 256), nearside.Index(3, "IDMap,Flat", device=device)
    kernel = nearside.Kernel(nearside.Program(PRODUCE), "produce")
    refused = nearside.Buffer.copy_of(np.zeros(1, np.int32))
    kernel.launch(4, 64, pipe, refused)
    kernel.launch(1, 7, pipe, refused)
    with pytest.raises(nearside.InvalidArgumentError, match="3 dimensions"):
        pipe.add_to(nearside.Index(6, device=device))
    assert (pipe.add_to(index), len(index), refused.to_numpy()[0]) == (256, 256, 7)
    pipe.write(np.array([((5, 0, 2), -1), ((200, 0, 0), -2)], LABELLED))
    distances, ids, own = pipe.search(index, 1)
    assert (distances.tolist(), ids.tolist(), own.tolist(), pipe.count()) == ([[4], [0]], [[50], [2000]], [-1, -2], 0)


def test_plain_vectors_have_no_ids(flat_on_gpu, rows):
    pipe = nearside.Pipe((np.float16, 16), 8)
    pipe.write(rows[:4].astype(np.float16))
    _, ids, own = pipe.search(flat_on_gpu, 1, 3)
    assert (ids.tolist(), own, pipe.count()) == ([[0], [1], [2]], None, 1)
    with pytest.raises(TypeError, match="vectors of float32"):
        nearside.Pipe((np.float64, 16), 1).add_to(flat_on_gpu)
