import importlib.resources
import pickle

import numpy as np
import pytest

import nearside


def test_the_package_exports_only_what_it_lists():
    assert {name for name in vars(nearside) if not name.startswith("_")} - {"faiss"} == set(nearside.__all__)
    assert importlib.resources.files("nearside").joinpath("py.typed").is_file()
    assert nearside.__version__.count(".") == 2


def test_errors_cross_processes():
    error = pickle.loads(pickle.dumps(nearside.OverBudgetError("full")))
    assert (type(error), str(error)) == (nearside.OverBudgetError, "full")


def test_a_budget_covers_buffers_and_indexes(device):
    memory = "host" if device == "cpu" else "device"
    resources = nearside.Resources(**{f"{memory}_budget": 1 << 20})
    buffer = nearside.Buffer(900_000, kind=memory, resources=resources)
    index = nearside.Index(16, device=device, resources=resources)
    with pytest.raises(nearside.OverBudgetError):
        index.add(np.ones((10_000, 16)))
    with pytest.raises(nearside.OverBudgetError):
        nearside.Buffer(900_000, kind=memory, resources=resources)
    with pytest.raises(nearside.OverBudgetError):
        resources.set_budget(memory, 1000)
    used = getattr(resources.statistics(), memory)
    assert (len(index), used.budget) == (0, 1 << 20)
    assert used.live_bytes >= used.live_by_purpose["buffers"] >= buffer.nbytes
    resources.set_budget(memory, None)
    index.add(np.ones((10_000, 16)))
    index.search(np.ones((7, 16)), 1)
    resources.trim()
    statistics = resources.statistics()
    assert (getattr(statistics, memory).budget, statistics.queries) == (None, 7)


def test_a_missing_gpu_is_an_error():
    missing = nearside.device_count()
    for use in (
        lambda: nearside.device_info(missing),
        lambda: nearside.Index(4, device=missing),
        lambda: nearside.Buffer(4, device=missing),
        lambda: nearside.Resources().context(missing),
    ):
        with pytest.raises(nearside.NoDeviceError):
            use()
    assert nearside.Index(4).device == (0 if missing else "cpu")


def test_a_gpu_is_described(gpu):
    info = nearside.device_info(gpu)
    assert info.name and info.compute_capability >= (8, 0)
    assert 0 < nearside.Resources.default().free_bytes(gpu) < info.total_bytes
