"""Indexes of any library that exports the Faiss C ABI."""

import ctypes
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
Labels = NDArray[np.int64]

METRICS = {"IP": 0, "L2": 1}


class Library:
    def __init__(self, path: Path) -> None:
        self.functions = ctypes.CDLL(str(path.resolve()))
        self.functions.faiss_get_last_error.restype = ctypes.c_char_p

    def call(self, name: str, *arguments: object) -> None:
        """Arrays go by address, and a Python int as a 64-bit one."""
        converted = [
            a.ctypes if isinstance(a, np.ndarray) else ctypes.c_int64(a) if isinstance(a, int) else a for a in arguments
        ]
        if self.functions[name](*converted) != 0:
            raise RuntimeError(self.functions.faiss_get_last_error().decode())

    def make(self, name: str, *arguments: object) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle


class Index:
    def __init__(self, library: Library, dim: int, description: str, metric: str, gpu: bool = False) -> None:
        self.library = library
        self.handle = library.make(
            "faiss_index_factory", ctypes.c_int(dim), description.encode(), ctypes.c_int(METRICS[metric])
        )
        if gpu:
            resources = library.make("faiss_StandardGpuResources_new")
            copy = ctypes.c_void_p()
            library.call("faiss_index_cpu_to_gpu", resources, ctypes.c_int(0), self.handle, ctypes.byref(copy))
            library.functions.faiss_StandardGpuResources_free(resources)
            self.close()
            self.handle = copy

    def fill(self, rows: Vectors) -> None:
        self.library.call("faiss_Index_train", self.handle, len(rows), rows)
        self.library.call("faiss_Index_add", self.handle, len(rows), rows)

    def adjust(self, settings: str) -> None:
        space = self.library.make("faiss_ParameterSpace_new")
        self.library.call("faiss_ParameterSpace_set_index_parameters", space, self.handle, settings.encode())
        self.library.functions.faiss_ParameterSpace_free(space)

    def search(self, queries: Vectors, k: int) -> Labels:
        distances = np.empty((len(queries), k), np.float32)
        labels = np.empty((len(queries), k), np.int64)
        self.library.call("faiss_Index_search", self.handle, len(queries), queries, k, distances, labels)
        return labels

    def close(self) -> None:
        self.library.functions.faiss_Index_free(self.handle)


def recall(found: Labels, truth: Labels) -> float:
    return float((found[:, :, None] == truth[:, None, :]).any(axis=1).mean())
