"""Holds the order of docs/architecture.md: a folder includes only itself and the folders below it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MAX_FILES = 25

# Each stack goes from the lowest folder to the highest.
CORE_NAMES = "base backend ids store links quantize lists mapped rerank"
CORE_NAMES += " graph serving coarse indexes advice io files durable groups documents"
CORE = [f"core/{name}" for name in CORE_NAMES.split()]
CPU = ["cpu/simd", "cpu/base", "cpu/flat", "cpu/dense", "cpu/ivf", "cpu/graph", "cpu"]
GPU_NAMES = (
    "runtime resources buffers images ptx device select screen exact flat store dense codes rabitq ivf graph documents"
)
GPU = [f"gpu/{name}" for name in GPU_NAMES.split()] + ["gpu"]
C_API = ["c_api/support", "c_api/arrow", "c_api/faiss", "c_api/nearside"]
FOR_BACKENDS = CORE[: CORE.index("core/quantize") + 1]
STACKS = [(CORE, []), (CPU, FOR_BACKENDS), (GPU, FOR_BACKENDS), (C_API, CORE + GPU + ["cpu"])]
ALLOWED = {folder: set(stack[: i + 1] + others) for stack, others in STACKS for i, folder in enumerate(stack)}


def sources(folder):
    return [path for path in (ROOT / folder).iterdir() if path.suffix in (".cpp", ".hpp", ".cu", ".cuh")]


def includes(path):
    return re.findall(r'^#include "((?:core|cpu|gpu|c_api)/[^"]+)"', path.read_text(), re.MULTILINE)


def test_every_folder_has_a_place_in_the_order():
    tops = ("core", "cpu", "gpu", "c_api")
    found = {str(path.parent.relative_to(ROOT)) for top in tops for path in (ROOT / top).rglob("*.[ch][pu]*")}
    assert found == set(ALLOWED)


@pytest.mark.parametrize("folder", ALLOWED)
def test_includes_run_one_way(folder):
    pairs = [(path.name, name) for path in sources(folder) for name in includes(path)]
    assert [pair for pair in pairs if str(Path(pair[1]).parent) not in ALLOWED[folder]] == []


@pytest.mark.parametrize("folder", ALLOWED)
def test_a_folder_stays_small(folder):
    assert len(sources(folder)) <= MAX_FILES


@pytest.mark.parametrize("folder", ["bindings", "cli", "examples", "mpi"])
def test_clients_use_only_the_c_interface(folder):
    assert [name for path in (ROOT / folder).rglob("*.[ch]*") if path.is_file() for name in includes(path)] == []
