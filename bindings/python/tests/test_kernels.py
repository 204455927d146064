import numpy as np
import pytest

import nearside
from nearside import _gather

SCALE = """
extern "C" __global__ void scale(float* values, float factor, int count) {
  extern __shared__ float staged[];
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= count) return;
  staged[threadIdx.x] = values[at] * factor + OFFSET;
  values[at] = staged[threadIdx.x];
}
"""

MANHATTAN = """
__device__ float distance(const float* query, const float* row, int d) {
  float sum = 0;
  for (int i = 0; i < d; ++i) sum += fabsf(query[i] - row[i]);
  return sum;
}
"""


@pytest.mark.parametrize(("architecture", "mark"), [("sm_90", b"\x7fELF"), ("compute_80", b".entry scale")])
def test_source_compiles_with_no_gpu(nvrtc, architecture, mark):
    binary = bytes(nearside.Program(SCALE, architecture=architecture, flags=["-DOFFSET=1"]))
    assert mark in binary
    assert bytes(nearside.Program.from_binary(binary)) == binary


def test_a_failure_comes_with_the_whole_log(nvrtc):
    source = "\n".join(f"__device__ int f{i}() {{ return missing_{i}; }}" for i in range(40))
    with pytest.raises(nearside.InvalidArgumentError, match="missing_0") as caught:
        nearside.Program(source, architecture="sm_80")
    assert "missing_39" in "".join([str(caught.value), *getattr(caught.value, "__notes__", [])])


def test_warnings_are_kept(nvrtc):
    assert "unused_one" in nearside.Program("__global__ void f() { int unused_one; }", architecture="sm_80").log


def test_bad_programs_are_refused(nvrtc):
    binary = bytes(nearside.Program(SCALE, architecture="sm_80", flags=["-DOFFSET=1"]))
    with pytest.raises(nearside.InvalidArgumentError):
        nearside.Program.from_binary(binary[:100])
    with pytest.raises(nearside.InvalidArgumentError, match="null character"):
        nearside.Program("\0", architecture="sm_80")
    with pytest.raises(TypeError, match="flags"):
        nearside.Program(SCALE, architecture="sm_80", flags="-DOFFSET=1")


@pytest.mark.parametrize("dtype", ["?", "f2", "f8", "u8"])
def test_the_converting_kernel_compiles(nvrtc, dtype):
    assert b".entry gather" in bytes(nearside.Program(_gather.source_for(np.dtype(dtype)), architecture="compute_80"))


def test_a_kernel_runs_on_a_slice(gpu):
    kernel = nearside.Kernel(nearside.Program(SCALE, flags=["-DOFFSET=1"]), "scale")
    buffer = nearside.Buffer.copy_of(np.arange(100, dtype=np.float32))
    kernel.launch(2, 64, buffer[10:], np.float32(2), np.int32(90), shared_bytes=256)
    assert buffer.to_numpy().tolist() == [i if i < 10 else 2 * i + 1 for i in range(100)]
    assert kernel.info().max_threads_per_block == 1024


def test_bad_launches_are_refused(gpu):
    kernel = nearside.Kernel(nearside.Program(SCALE, flags=["-DOFFSET=1"]), "scale")
    buffer, scalars = nearside.Buffer(4, np.float32), (np.float32(2), np.int32(0))
    with pytest.raises(TypeError, match="argument 1"):
        kernel.launch(1, 1, buffer, 2.0, 0)
    with pytest.raises(nearside.InvalidArgumentError, match="argument 0"):
        kernel.launch(1, 1, np.zeros(4, np.float32), *scalars)
    with pytest.raises(nearside.InvalidArgumentError):
        kernel.launch(1, 2048, buffer, *scalars)


def test_a_search_by_the_callers_distance(flat_on_gpu, rows):
    distances, ids = flat_on_gpu.search(rows[:5], 4, distance=nearside.Distance(MANHATTAN))
    every = np.abs(rows[:5, None] - rows).sum(2)
    np.testing.assert_array_equal(ids, np.argsort(every, kind="stable")[:, :4])
    np.testing.assert_array_equal(distances, np.sort(every)[:, :4])


TWICE = {"maths/twice.h": "__device__ int twice(int x);"}
CALLER = (
    '#include "maths/twice.h"\nextern "C" __global__ void apply(int* x) { x[threadIdx.x] = twice(x[threadIdx.x]); }'
)
CALLEE = '#include "maths/twice.h"\n__device__ int twice(int x) { return 2 * x; }'


def test_objects_and_ptx_link_with_no_gpu(nvrtc):
    caller = nearside.Program(CALLER, architecture="sm_90", headers=TWICE, relocatable=True)
    callee = nearside.Program(CALLEE, architecture="compute_80", headers=TWICE, relocatable=True)
    assert (caller.kernel_names, callee.kernel_names) == (["apply"], [])
    assert nearside.Program.link([caller, callee], architecture="sm_90").kernel_names == ["apply"]
    with pytest.raises(nearside.InvalidArgumentError, match="twice"):
        nearside.Program.link([caller], architecture="sm_90")
    again = nearside.Program(CALLEE, architecture="sm_90", headers=TWICE, relocatable=True)
    with pytest.raises(nearside.InvalidArgumentError, match="Multiple definition of '_Z5twicei'"):
        nearside.Program.link([caller, callee, again], architecture="sm_90")
    with pytest.raises(nearside.InvalidArgumentError, match="number of programs"):
        nearside.Program.link([], architecture="sm_90")
    with pytest.raises(TypeError, match="headers"):
        nearside.Program(CALLER, architecture="sm_90", headers=["maths/twice.h"])


@pytest.mark.parametrize("architecture", ["sm_90", "compute_80"])
def test_objects_may_share_inline_and_private_names(nvrtc, architecture):
    source = """
    __device__ const float table[2] = {1, 2};
    template <class T> __device__ __noinline__ T next(T x) { return x + table[x & 1]; }
    static __device__ __noinline__ int own(int x) { extern __shared__ int spare[]; return spare[x]; }
    extern "C" __global__ void NAME(int* x) { printf("%d", next(own(*x))); }
    """
    objects = [
        nearside.Program(source, architecture=architecture, flags=[f"-DNAME={name}"], relocatable=True) for name in "ab"
    ]
    assert nearside.Program.link(objects, architecture="sm_90").kernel_names == ["a", "b"]


def test_a_linked_program_runs(gpu):
    objects = [nearside.Program(source, headers=TWICE, relocatable=True) for source in (CALLER, CALLEE)]
    buffer = nearside.Buffer.copy_of(np.arange(4, dtype=np.int32))
    nearside.Kernel(nearside.Program.link(objects), "apply").launch(1, 4, buffer)
    assert buffer.to_numpy().tolist() == [0, 2, 4, 6]
