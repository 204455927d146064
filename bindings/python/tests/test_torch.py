import contextlib
import gc
import weakref

import numpy as np
import pytest
from support import assert_nearest

import nearside

GATE = """
__device__ long long nanoseconds() {
  long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

extern "C" __global__ void gate(volatile int* state) {
  const long long start = nanoseconds();
  while (state[0] == 0) {
    if (nanoseconds() - start > 2000000000LL) {
      state[1] = 1;
      return;
    }
  }
}
"""


@pytest.fixture
def held_up(gpu):
    """Stops a stream for the length of a block. A host that waits for it there fails the test, and does not hang."""
    kernel = nearside.Kernel(nearside.Program(GATE), "gate")
    buffer = nearside.Buffer(2, np.int32, kind="pinned")
    state = np.asarray(buffer)
    # Freeing what earlier tests left would wait for the GPU.
    gc.collect()
    nearside.Resources.default().synchronize()

    @contextlib.contextmanager
    def hold(stream, may_wait=False):
        state[:] = 0
        kernel.launch(1, 1, buffer, stream=stream)
        try:
            yield
        finally:
            state[0] = 1
            stream.synchronize()
        assert may_wait or state[1] == 0, "the host waited for the stream"

    return hold


def test_a_tensor_written_on_a_side_stream_is_searched_with_no_host_wait(torch, held_up):
    rows = torch.randn(100_000, 64, device="cuda")
    index = nearside.Index(64, device=0)
    index.add(rows)
    picks = torch.randint(len(rows), (1000, 32), device="cuda")
    queries = torch.zeros(32, 64, device="cuda")
    right = torch.zeros((), dtype=torch.int64, device="cuda")
    side = torch.cuda.Stream()
    torch.cuda.synchronize()

    def search(turns):
        for turn in turns:
            torch.index_select(rows, 0, picks[turn], out=queries)
            distances, ids = map(torch.from_dlpack, index.search(queries, 10))
            right.add_(((ids[:, 0] == picks[turn]) & (distances[:, 0] == 0)).all())

    with torch.cuda.stream(side):
        search(range(1))  # CUDA may wait when it loads a kernel, or first takes memory.
        with held_up(side, may_wait=True):
            search(range(10))
        right.zero_()
        side.synchronize()
        # Ten at a time, since CUDA's own queue is finite.
        for first in range(0, 1000, 10):
            with held_up(side):
                search(range(first, first + 10))
    print(f"side stream: {right.item()} of 1000 searches right, each queued while the stream was stopped")
    assert right.item() == 1000


def test_a_search_copies_nothing_to_the_host(torch, flat_on_gpu, rows):
    queries = torch.from_numpy(rows[:9]).cuda()
    inputs = [queries, queries.double()]
    for given in inputs:
        flat_on_gpu.search(given, 3)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        results = [flat_on_gpu.search(given, 3) for given in inputs]
        torch.cuda.synchronize()
    names = {event.name for event in profile.events()}
    assert "gather" in names, f"the profiler did not see the library's kernels: {names}"
    assert [name for name in names if "DtoH" in name] == []
    for result in results:
        assert_nearest(result, rows[:9], rows)


def test_a_given_stream_follows_the_writer_and_precedes_the_reader(torch, held_up, flat_on_gpu, rows):
    source, queries = torch.from_numpy(rows[:9]).cuda(), torch.zeros(9, 16, device="cuda")
    writer, searcher, reader = (torch.cuda.Stream() for _ in range(3))
    seen = [torch.zeros(9, 3, dtype=dtype, device="cuda") for dtype in (torch.float32, torch.int64)]

    def search():
        with torch.cuda.stream(writer):
            queries.copy_(source)
            results = flat_on_gpu.search(queries, 3, stream=searcher)
        with torch.cuda.stream(reader):
            for copy, result in zip(seen, results, strict=True):
                copy.copy_(torch.from_dlpack(result))

    torch.cuda.synchronize()
    search()
    torch.cuda.synchronize()
    source.copy_(torch.from_numpy(rows[9:18]))
    torch.cuda.synchronize()
    with held_up(writer):
        search()
    reader.synchronize()
    assert_nearest([copy.cpu().numpy() for copy in seen], rows[9:18], rows)


@pytest.mark.parametrize("named", [False, True])
def test_pinned_queries_wait_for_the_copy_that_fills_them(torch, flat, rows, named):
    source, queries = torch.from_numpy(rows).cuda(), torch.zeros(9, 16).pin_memory()
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    for first in range(0, 90, 9):
        with torch.cuda.stream(side):
            torch.cuda._sleep(2_000_000)
            queries.copy_(source[first : first + 9], non_blocking=True)
            results = None if named else flat.search(queries, 3)
        results = results or flat.search(queries.numpy(), 3, stream=side)
        assert_nearest(results, rows[first : first + 9], rows)


def test_queries_live_until_their_search_has_run(torch, held_up, flat_on_gpu, rows):
    side = torch.cuda.Stream()
    tensor = torch.from_numpy(rows[:9]).cuda()

    class Queries:
        __cuda_array_interface__ = tensor.__cuda_array_interface__

    flat_on_gpu.search(Queries(), 3, stream=side)
    side.synchronize()
    with held_up(side):
        queries = Queries()
        alive = weakref.ref(queries)
        results = flat_on_gpu.search(queries, 3, stream=side)
        del queries
        assert alive() is not None
    flat_on_gpu.resources.synchronize()
    assert alive() is None
    assert_nearest(results, rows[:9], rows)


@pytest.mark.parametrize("place", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8", "float64", "int32"])
def test_types_and_strides_are_converted(torch, flat, rows, dtype, place):
    tensor = torch.from_numpy(rows).to(place, getattr(torch, dtype))
    for queries in (tensor[:20:2], tensor[:20:2].T.contiguous().T):
        results = flat.search(queries, 3)
        assert isinstance(results[1], nearside.Buffer if place == "cuda" and flat.device != "cpu" else np.ndarray)
        assert_nearest(results, rows[:20:2], rows)


def test_an_index_is_built_from_tensors(torch, rows):
    index = nearside.Index(16, "IVF4,Flat", device=0)
    vectors = torch.from_numpy(rows).cuda().requires_grad_()
    index.train(vectors)
    index.add(vectors, torch.arange(600, device="cuda", dtype=torch.int32))
    out = torch.empty(9, 3, device="cuda"), torch.empty(9, 3, dtype=torch.int64, device="cuda")
    assert index.search(vectors[:9], 3, nprobe=4, out=out)[1] is out[1]
    assert_nearest([result.cpu().numpy() for result in out], rows[:9], rows)
    assert index.search(vectors[:0], 3)[1].shape == (0, 3)


def test_buffers_and_tensors_are_the_same_memory(torch):
    tensor = torch.zeros(4, 3, dtype=torch.bfloat16, device="cuda")
    buffer = nearside.Buffer.wrap(tensor)
    buffer[1:3].fill(1.5)
    assert tensor[:, 0].tolist() == [0, 1.5, 1.5, 0]
    again = torch.from_dlpack(buffer)
    assert (again.data_ptr(), again.dtype, again.shape) == (tensor.data_ptr(), tensor.dtype, tensor.shape)
    with pytest.raises(nearside.InvalidArgumentError, match="contiguous"):
        nearside.Buffer.wrap(tensor.T)


def test_a_tensor_keeps_its_buffer(torch):
    resources = nearside.Resources()
    tensor = torch.from_dlpack(nearside.Buffer.copy_of(np.arange(256, dtype=np.int32), resources=resources))
    assert (resources.allocated_bytes(), tensor.sum().item()) == (1024, 255 * 128)
    del tensor
    resources.synchronize()
    assert resources.allocated_bytes() == 0


def test_operations_on_several_streams_stay_in_order(torch, held_up):
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    source, target = nearside.Buffer(1000, np.int32, stream=first), nearside.Buffer(1000, np.int32)
    source.fill(1)
    target.copy_from(source)
    with held_up(first):
        source.fill(2, stream=first)
        target.copy_from(source, stream=second)
    assert target.to_numpy().tolist() == [2] * 1000
