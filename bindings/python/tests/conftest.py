import importlib
import os
import signal

import numpy as np
import pytest

import nearside


def lack(what):
    if os.environ.get("NEARSIDE_REQUIRE_GPU") == "1":
        pytest.fail(f"NEARSIDE_REQUIRE_GPU=1, but there is no {what}")
    pytest.skip(f"there is no {what}")


def gpu_library(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        lack(name)


@pytest.fixture
def gpu():
    if nearside.device_count() == 0:
        lack("GPU")
    return 0


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture(params=["host", "device", "pinned", "managed"])
def kind(request):
    if request.param != "host":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture
def torch(gpu):
    return gpu_library("torch")


@pytest.fixture
def cupy(gpu):
    return gpu_library("cupy")


@pytest.fixture
def cuda(gpu):
    return gpu_library("numba.cuda")


@pytest.fixture
def nvrtc():
    try:
        nearside.Program("", architecture="sm_80")
    except nearside.UnsupportedError:
        lack("NVRTC")


@pytest.fixture
def rows():
    """Small whole numbers, which every element type holds and whose distances float32 sums exactly."""
    return np.random.default_rng(1).integers(0, 100, (600, 16)).astype(np.float32)


@pytest.fixture
def flat(rows, device):
    index = nearside.Index(16, device=device)
    index.add(rows)
    return index


@pytest.fixture
def flat_on_gpu(rows, gpu):
    index = nearside.Index(16, device=gpu)
    index.add(rows)
    return index


def pytest_configure():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.
