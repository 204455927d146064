import numpy as np
from support import assert_nearest

import nearside


def test_both_protocols_give_the_same_memory(cupy):
    buffer = nearside.Buffer.copy_of(np.arange(6, dtype=np.float32).reshape(2, 3))
    for array in (cupy.asarray(buffer), cupy.from_dlpack(buffer)):
        assert array.data.ptr == nearside.Buffer.wrap(array).address == buffer.address
        array += 1
    assert buffer.to_numpy().tolist() == [[2, 3, 4], [5, 6, 7]]


def test_results_outlive_their_stream(cupy, flat_on_gpu, rows):
    with cupy.cuda.Stream(non_blocking=True):
        results = flat_on_gpu.search(cupy.asarray(rows[:9].astype(np.float64))[::-1], 3)
        seen = [cupy.from_dlpack(result).get() for result in results]
    assert_nearest(seen, rows[8::-1], rows)
    assert_nearest(results, rows[8::-1], rows)


def test_an_array_with_only_dlpack_is_searched(cupy, flat_on_gpu, rows):
    array = cupy.asarray(rows[:9])

    class OnlyDLPack:
        __dlpack__ = staticmethod(array.__dlpack__)
        __dlpack_device__ = staticmethod(array.__dlpack_device__)

    assert_nearest(flat_on_gpu.search(OnlyDLPack(), 3), rows[:9], rows)
