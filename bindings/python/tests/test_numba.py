import numpy as np
import pytest
from support import assert_nearest, in_another_process

import nearside


@pytest.mark.parametrize("first", ["nearside", "numba"])
def test_both_libraries_share_a_context_and_memory(cuda, first):
    met = in_another_process("meet_numba", first)
    assert met["contexts"][0] == met["contexts"][1] != 0
    expected = {
        "by numba": list(range(32)),
        "by nearside": list(range(32)),
        "incremented": list(range(1, 33)),
        "slices": [list(range(4, 12)), [list(range(8, 16)), list(range(16, 24))]],
        "refused": [True, True],
    }
    assert met["seen"] == dict.fromkeys(["uint8", "int16", "float32"], expected)


def test_a_wrapped_array_is_the_same_memory(cuda):
    array = cuda.to_device(np.zeros(8, np.int16))
    buffer = nearside.Buffer.wrap(array[2:6])
    buffer.fill(7)
    assert (buffer.kind, buffer.device) == ("device", 0)
    assert array.copy_to_host().tolist() == [0, 0, 7, 7, 7, 7, 0, 0]


def test_an_array_on_a_stream_is_searched(cuda, flat_on_gpu, rows):
    stream = cuda.stream()
    queries = cuda.to_device(rows[:9], stream=stream)
    for given in (None, stream, cuda.default_stream()):
        results = flat_on_gpu.search(queries, 3, stream=given)
        assert_nearest([cuda.as_cuda_array(result).copy_to_host() for result in results], rows[:9], rows)
