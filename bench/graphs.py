"""Builds an HNSW index here and in faiss-cpu, and compares the builds, the graphs and the CPU searches.

Needs `pip install faiss-cpu numpy`.
"""

import argparse
import ctypes
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import data
import faiss
import numpy as np
from faiss_abi import METRICS, Index, Labels, Library, Vectors, recall

K = 10
QUERIES = 1_000
EF_SEARCH = (16, 32, 64, 128)
CHURN_STEP = 100


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def walk(index: Index, queries: Vectors, ef_search: int) -> Labels:
    labels = np.empty((len(queries), K), np.int64)
    index.search_into(queries, np.empty(labels.shape, np.float32), labels, ef_search)
    return labels


def their_walk(index: Any, queries: Vectors, ef_search: int) -> Labels:
    index.hnsw.efSearch = ef_search
    return np.asarray(index.search(queries, K)[1], np.int64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the path of libnearside.so")
    parser.add_argument("data", help=data.HELP)
    parser.add_argument("--description", default="HNSW16")
    parser.add_argument("--rows", type=int, help="take only so many")
    parser.add_argument("--gpu", action="store_true", help="build and search ours on a GPU")
    parser.add_argument("--churn", type=int, default=0, help="how often to replace every row afterwards")
    options = parser.parse_args()
    library, chosen = Library(options.library), data.load(options.data)
    rows, queries = chosen.rows[: options.rows], chosen.queries[:QUERIES]
    truth = np.asarray(faiss.knn(queries, rows, K, METRICS[chosen.metric])[1], np.int64)

    def new() -> Index:
        return Index(library, rows.shape[1], options.description, chosen.metric, options.gpu)

    def recalls(index: Index) -> str:
        return ", ".join(f"{recall(walk(index, queries, ef), truth):.3f}" for ef in EF_SEARCH)

    ours, theirs = new(), faiss.index_factory(rows.shape[1], options.description, METRICS[chosen.metric])
    builds = seconds(ours.fill, rows), seconds(theirs.train, rows) + seconds(theirs.add, rows)
    print(f"{chosen.name}, {rows.shape}; faiss-cpu {faiss.__version__}, {faiss.omp_get_max_threads()} threads")
    print("Build: {:.2f} s here, {:.2f} s in Faiss".format(*builds))
    with tempfile.NamedTemporaryFile() as file:
        library.call("faiss_write_index_fname", ours.handle, file.name.encode())
        loaded = faiss.read_index(file.name)
    print(f"| efSearch | Recall, and ms for {QUERIES} queries | Our graph in Faiss | Faiss's own |")
    searches: list[tuple[Callable[..., Labels], Any]] = [(walk, ours), (their_walk, loaded), (their_walk, theirs)]
    for ef in EF_SEARCH:
        cells = [
            f"{recall(search(index, queries, ef), truth):.3f}, "
            f"{1000 * min(seconds(search, index, queries, ef) for _ in range(3)):.1f}"
            for search, index in searches
        ]
        print(f"| {ef} |", " | ".join(cells), "|", flush=True)

    with new() as first, new() as second:
        for half, part in zip((first, second), np.array_split(rows, 2), strict=True):
            library.call("faiss_Index_train", half.handle, len(rows), rows)
            library.call("faiss_Index_add", half.handle, len(part), part)
        taken = seconds(library.call, "nearside_index_merge", first.handle, second.handle)
        print(f"Merge of two halves: {taken:.2f} s, recalls {recalls(first)}")

    start = time.perf_counter()
    for _ in range(options.churn):  # The oldest rows go, and come back as the newest.
        for part in np.array_split(rows, len(rows) // CHURN_STEP):
            oldest = library.make("faiss_IDSelectorRange_new", 0, len(part))
            library.call("faiss_Index_remove_ids", ours.handle, oldest, ctypes.c_void_p())
            library.functions.faiss_IDSelector_free(oldest)
            library.call("faiss_Index_add", ours.handle, len(part), part)
        print(f"After {time.perf_counter() - start:.1f} s of replacing every row: recalls {recalls(ours)}", flush=True)


if __name__ == "__main__":
    main()
