"""Times Nearside's CPU search and faiss-cpu's side by side, on the same rows and queries.

Needs `pip install faiss-cpu numpy`. Exits with 1 if the two disagree on a neighbour.
"""

import argparse
import ctypes
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import faiss
import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
Labels = NDArray[np.int64]
Search = Callable[[Vectors], Labels]

METRICS = {"L2": faiss.METRIC_L2, "IP": faiss.METRIC_INNER_PRODUCT}
K = 10
SETTLE_SECONDS = 0.2  # Lets the other library's threads stop spinning.


class NearsideIndex:
    """A Flat index behind the Faiss C ABI of libnearside.so."""

    def __init__(self, library: ctypes.CDLL, rows: Vectors, metric: int) -> None:
        self.library = library
        self.handle = ctypes.c_void_p()
        self.check(library.faiss_index_factory(ctypes.byref(self.handle), rows.shape[1], b"Flat", metric))
        self.check(library.faiss_Index_add(self.handle, len(rows), rows.ctypes.data))

    def check(self, code: int) -> None:
        if code != 0:
            raise RuntimeError(self.library.faiss_get_last_error().decode())

    def search(self, queries: Vectors) -> Labels:
        distances = np.empty((len(queries), K), np.float32)
        labels = np.empty((len(queries), K), np.int64)
        self.check(
            self.library.faiss_Index_search(
                self.handle, len(queries), queries.ctypes.data, K, distances.ctypes.data, labels.ctypes.data
            )
        )
        return labels

    def close(self) -> None:
        self.library.faiss_Index_free(self.handle)


def load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path.resolve()))
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    library.faiss_Index_add.argtypes = [pointer, count, pointer]
    library.faiss_Index_search.argtypes = [pointer, count, pointer, count, pointer, pointer]
    library.faiss_get_last_error.restype = ctypes.c_char_p
    return library


def faiss_search(rows: Vectors, metric: int) -> Search:
    index = faiss.IndexFlat(rows.shape[1], metric)
    index.add(rows)
    return lambda queries: np.asarray(index.search(queries, K)[1], np.int64)


def race(searches: list[Search], calls: list[Vectors], repeats: int) -> tuple[list[float], list[Labels]]:
    """Each search's median milliseconds for a call, and its labels. They take turns, after a round to warm up."""
    times: list[list[float]] = [[] for _ in searches]
    labels: list[Labels] = []
    for _ in range(repeats + 1):
        labels = []
        for search, taken in zip(searches, times, strict=True):
            time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            found = [search(queries) for queries in calls]
            taken.append((time.perf_counter() - start) * 1000 / len(calls))
            labels.append(np.concatenate(found))
    return [statistics.median(taken[1:]) for taken in times], labels


def agree(rows: Vectors, queries: Vectors, metric: int, ours: Labels, theirs: Labels) -> bool:
    """Whether the labels differ only between rows that float32 can hardly tell apart, judged in float64."""
    query, rank = np.nonzero(ours != theirs)
    asked = queries[query].astype(np.float64)
    scores = []
    for labels in (ours, theirs):
        found = rows[labels[query, rank]].astype(np.float64)
        scores.append(((asked - found) ** 2 if metric == faiss.METRIC_L2 else asked * found).sum(axis=1))
    return bool(np.allclose(scores[0], scores[1], rtol=1e-5, atol=0))


def compare(library: ctypes.CDLL, rows: Vectors, queries: Vectors, name: str, repeats: int) -> bool:
    """Prints a line for the batch and one for single queries, and returns whether the neighbours agree."""
    metric = METRICS[name]
    index = NearsideIndex(library, rows, metric)
    searches = [index.search, faiss_search(rows, metric)]
    agreed = True
    for calls in ([queries], [queries[i : i + 1] for i in range(min(30, len(queries)))]):
        (our_ms, their_ms), (ours, theirs) = race(searches, calls, repeats)
        same = agree(rows, queries, metric, ours, theirs)
        agreed &= same
        print(
            f"{rows.shape[1]:>5} {name:>6} {len(calls[0]):>7} {our_ms:>11.3f} {their_ms:>9.3f}"
            f" {their_ms / our_ms:>7.1f}x {np.mean(ours == theirs):>11.4f}{'' if same else '  DISAGREE'}",
            flush=True,
        )
    index.close()
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the path of libnearside.so")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--dims", type=int, nargs="+", default=[128, 768])
    parser.add_argument("--batch", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    library = load(options.library)

    print(
        f"{options.rows} Gaussian rows, k = {K}; faiss-cpu {faiss.__version__}, {faiss.omp_get_max_threads()} threads"
    )
    print("  dim metric queries nearside ms  faiss ms speed-up same labels")
    random = np.random.default_rng(1)
    agreed = True
    for dim in options.dims:
        rows = random.standard_normal((options.rows, dim), np.float32)
        queries = random.standard_normal((options.batch, dim), np.float32)
        for name in METRICS:
            agreed &= compare(library, rows, queries, name, options.repeats)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
