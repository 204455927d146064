"""PyTorch tensors, passed to the C interface by address while a kernel has yet to write them. It needs a GPU.

NEARSIDE_LIBRARY names libnearside.so, and NEARSIDE_STREAM_ROUNDS sets how often each race is run.
"""

import ctypes
import os
from pathlib import Path

import numpy as np
import pytest
from faiss_abi import Library

torch = pytest.importorskip("torch")

D, ROWS, QUERIES = 16, 2000, 100
L2, AUTO, PER_THREAD = 1, -2, 2
ROUNDS = int(os.environ.get("NEARSIDE_STREAM_ROUNDS", "20"))

library = Library(Path(os.environ["NEARSIDE_LIBRARY"]))
rows = torch.randn(ROWS, D, generator=torch.Generator().manual_seed(1))
source = rows.cuda()


class Options(ctypes.Structure):
    _fields_ = [
        ("size", ctypes.c_size_t),
        ("element", ctypes.c_int32),
        ("use_stream", ctypes.c_int32),
        ("stream", ctypes.c_void_p),
        ("defaults", ctypes.c_int64 * 8),
    ]


def on(stream):
    return ctypes.byref(Options(ctypes.sizeof(Options), 0, 1, stream.cuda_stream))


def new_index(description, resources=None):
    return library.make("nearside_index_new", D, description.encode(), L2, AUTO, resources)


@pytest.fixture
def resources():
    handle = library.make("faiss_StandardGpuResources_new")
    yield handle
    library.functions.faiss_StandardGpuResources_free(handle)


@pytest.fixture
def default_stream(resources):
    lent, stream = ctypes.c_void_p(), ctypes.c_void_p()
    library.call("faiss_GpuResourcesProvider_getResources", resources, ctypes.byref(lent))
    library.call("faiss_GpuResources_getDefaultStream", lent, 0, ctypes.byref(stream))
    return torch.cuda.ExternalStream(stream.value)


@pytest.fixture
def flat(resources):
    index = new_index("Flat", resources)
    library.call("faiss_Index_add", index, ROWS, rows.data_ptr())
    yield index
    library.functions.faiss_Index_free(index)


def spin():
    torch.cuda._sleep(1_000_000)


def write_late(target, first):
    spin()
    target.copy_(source[first : first + QUERIES], non_blocking=True)


def race(is_right):
    """Each round gets other rows than the last."""
    wrong = 0
    for turn in range(ROUNDS):
        wrong += not is_right(turn * 37 % (ROWS - QUERIES) + 1)
        torch.cuda.synchronize()
    assert wrong == 0, f"{wrong} of {ROUNDS} rounds were wrong"


def are_rows_from(first, labels):
    return list(labels) == list(range(first, first + QUERIES))


def race_queries(index, x, options=None):
    def finds_itself(first):
        write_late(x, first)
        labels = np.empty(QUERIES, np.int64)
        library.call("nearside_index_search", index, QUERIES, x.data_ptr(), 1, None, labels, options)
        return are_rows_from(first, labels)

    race(finds_itself)


@pytest.mark.parametrize("description", ["Flat", "HNSW32"])
def test_rows_made_on_the_default_stream_are_stored(description):
    index, x = new_index(description), torch.zeros(QUERIES, D, device="cuda")

    def is_stored(first):
        library.call("faiss_Index_reset", index)
        write_late(x, first)
        library.call("faiss_Index_add", index, QUERIES, x.data_ptr())
        stored = torch.empty(QUERIES, D)
        library.call("faiss_Index_reconstruct_n", index, 0, QUERIES, stored.data_ptr())
        return torch.equal(stored, rows[first : first + QUERIES])

    race(is_stored)
    library.functions.faiss_Index_free(index)


def test_queries_made_on_the_default_stream_find_themselves(flat):
    race_queries(flat, torch.zeros(QUERIES, D, device="cuda"))


def test_managed_labels_are_complete_on_return(flat, default_stream):
    driver, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    assert driver.cuMemAllocManaged(ctypes.byref(address), ctypes.c_size_t(8 * QUERIES), 1) == 0
    labels = (ctypes.c_int64 * QUERIES).from_address(address.value)

    def is_complete(first):
        with torch.cuda.stream(default_stream):
            spin()
        library.call("nearside_index_search", flat, QUERIES, source[first:].data_ptr(), 1, None, labels, None)
        return are_rows_from(first, labels)

    race(is_complete)
    driver.cuMemFree_v2(address)


def test_a_submitted_search_keeps_its_place_on_the_per_thread_stream(flat):
    stream = torch.cuda.ExternalStream(PER_THREAD)
    x, labels = torch.zeros(QUERIES, D, device="cuda"), torch.zeros(QUERIES, dtype=torch.int64, device="cuda")

    def is_complete(first):
        write_late(x, first)
        request = ctypes.c_void_p()
        arrays = x.data_ptr(), 1, None, labels.data_ptr()
        library.call("nearside_index_submit", flat, QUERIES, *arrays, on(stream), ctypes.byref(request))
        library.call("nearside_request_wait", request)
        library.functions.nearside_request_free(request)
        return are_rows_from(first, labels.tolist())

    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        race(is_complete)


def test_pinned_queries_wait_for_the_resources_stream(flat, default_stream):
    with torch.cuda.stream(default_stream):
        x = torch.zeros(QUERIES, D).pin_memory()
        race_queries(flat, x)
        del x  # PyTorch records an event on the stream when it frees pinned memory.


def test_pinned_queries_wait_for_the_stream_of_the_call(flat):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        race_queries(flat, torch.zeros(QUERIES, D).pin_memory(), on(stream))
