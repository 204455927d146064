"""Indexes of any library that exports the Faiss C ABI."""

import ctypes
import statistics
import time
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
Labels = NDArray[np.int64]

METRICS = {"IP": 0, "L2": 1}


class Library:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.functions = ctypes.CDLL(str(path.resolve()))
        self.functions.faiss_get_last_error.restype = ctypes.c_char_p

    def call(self, name: str, *arguments: object) -> None:
        """Arrays go by address, and a Python int as a 64-bit one."""
        converted = [
            a.ctypes if isinstance(a, np.ndarray) else ctypes.c_int64(a) if isinstance(a, int) else a for a in arguments
        ]
        if not hasattr(self.functions, name):
            raise RuntimeError(f"{self.name} has no {name}")
        if getattr(self.functions, name)(*converted) != 0:
            raise RuntimeError(f"{self.name}: {self.functions.faiss_get_last_error().decode()}")

    def make(self, name: str, *arguments: object) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle


class Index:
    def __init__(
        self, library: Library, dim: int, description: str, metric: str, gpu: bool = False, settings: str = ""
    ) -> None:
        self.library = library
        self.is_graph = "HNSW" in description and "IVF" not in description
        self.resources: ctypes.c_void_p | None = None
        self.handle = library.make(
            "faiss_index_factory", ctypes.c_int(dim), description.encode(), ctypes.c_int(METRICS[metric])
        )
        if settings:  # Faiss takes them only on the CPU.
            space = library.make("faiss_ParameterSpace_new")
            library.call("faiss_ParameterSpace_set_index_parameters", space, self.handle, settings.encode())
            library.functions.faiss_ParameterSpace_free(space)
        if gpu:
            self.resources = library.make("faiss_StandardGpuResources_new")
            copy = ctypes.c_void_p()
            library.call("faiss_index_cpu_to_gpu", self.resources, ctypes.c_int(0), self.handle, ctypes.byref(copy))
            library.functions.faiss_Index_free(self.handle)
            self.handle = copy

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fill(self, rows: Vectors) -> None:
        self.library.call("faiss_Index_train", self.handle, len(rows), rows)
        self.library.call("faiss_Index_add", self.handle, len(rows), rows)

    def search_into(self, queries: Vectors, distances: Vectors, labels: Labels, effort: int = 0) -> None:
        """`effort` is nprobe, or for a graph efSearch."""
        asked = (self.handle, len(queries), queries, labels.shape[1])
        if not effort:
            return self.library.call("faiss_Index_search", *asked, distances, labels)
        if self.is_graph:
            parameters = self.library.make("faiss_SearchParametersHNSW_new_with", None, effort)
        else:
            parameters = self.library.make("faiss_SearchParametersIVF_new_with", None, effort, 0)
        self.library.call("faiss_Index_search_with_params", *asked, parameters, distances, labels)
        self.library.functions.faiss_SearchParameters_free(parameters)

    def search(self, queries: Vectors, k: int) -> Labels:
        labels = np.empty((len(queries), k), np.int64)
        self.search_into(queries, np.empty(labels.shape, np.float32), labels)
        return labels

    def timed(self, queries: Vectors, k: int, effort: int = 0) -> tuple[float, Labels]:
        """The median milliseconds of a call, after one to warm up, and what it found."""
        found = np.zeros((len(queries), k), np.float32), np.zeros((len(queries), k), np.int64)
        seconds: list[float] = []
        while len(seconds) < 6 or sum(seconds[1:]) < 0.02:
            start = time.perf_counter()
            self.search_into(queries, *found, effort)
            seconds.append(time.perf_counter() - start)
        return 1000 * statistics.median(seconds[1:]), found[1]

    def bytes_a_row(self, rows: int) -> float | None:
        """In the memory of its device, by Nearside's estimate. Other libraries have none."""
        if not hasattr(self.library.functions, "nearside_index_estimate"):
            return None
        device, host = ctypes.c_size_t(), ctypes.c_size_t()
        self.library.call("nearside_index_estimate", self.handle, rows, ctypes.byref(device), ctypes.byref(host))
        return (device.value or host.value) / rows

    def close(self) -> None:
        self.library.functions.faiss_Index_free(self.handle)
        if self.resources is not None:
            self.library.functions.faiss_StandardGpuResources_free(self.resources)


def recall(found: Labels, truth: Labels) -> float:
    return float((found[:, :, None] == truth[:, None, :]).any(axis=1).mean())
