"""Times Nearside's CPU search and faiss-cpu's side by side, and measures the recall of each.

Needs `pip install faiss-cpu numpy`. Each library trains its own index. A binary index gets a bit for each value that is
above its dimension's mean, and its recall is that of the neighbours among the floats.
"""

import argparse
import ctypes
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import data
import faiss
import numpy as np
from faiss_abi import METRICS, Index, Labels, Library, Vectors, recall
from numpy.typing import NDArray

Queries = NDArray[Any]
Search = Callable[[Queries], Labels]

K = 10
BATCH = 1_000
SINGLES = 100
SETTLE_SECONDS = 0.1  # Lets the other library's threads stop spinning.


def race(searches: list[Search], calls: list[Queries], options: argparse.Namespace) -> list[float]:
    """Each search's median milliseconds for a call. They take turns, after a round to warm up."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    times: list[list[float]] = [[] for _ in searches]
    for _ in range(options.repeats + 1):
        for search, taken in zip(searches, times, strict=True):
            time.sleep(0 if options.cpu_time else SETTLE_SECONDS)
            start = clock()
            for queries in calls:
                search(queries)
            taken.append((clock() - start) * 1000 / len(calls))
    return [statistics.median(taken[1:]) for taken in times]


def caller(library: Library, name: str, index: ctypes.c_void_p, distance: type[np.generic]) -> Search:
    """Library.call converts its arguments more slowly than Faiss's binding, which would count in a short search."""
    function = library.functions[name]
    function.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, *[ctypes.c_void_p] * 2]
    start = ctypes.c_char.from_buffer

    def search(queries: Queries) -> Labels:
        distances, labels = np.empty((len(queries), K), distance), np.empty((len(queries), K), np.int64)
        given, *found = (ctypes.addressof(start(array.data)) for array in (queries, distances, labels))
        if function(index, len(queries), given, K, *found) != 0:
            raise RuntimeError(library.functions.faiss_get_last_error().decode())
        return labels

    return search


def our_search(library: Library, chosen: data.Data, case: str, stack: ExitStack) -> Search:
    description, _, settings = case.partition(":")
    index = stack.enter_context(Index(library, chosen.rows.shape[1], description, chosen.metric, settings=settings))
    index.fill(chosen.rows)
    return caller(library, "faiss_Index_search", index.handle, np.float32)


def their_search(chosen: data.Data, case: str) -> Search:
    description, _, settings = case.partition(":")
    index = faiss.index_factory(chosen.rows.shape[1], description, METRICS[chosen.metric])
    index.train(chosen.rows)
    index.add(chosen.rows)
    faiss.ParameterSpace().set_index_parameters(index, settings)  # type: ignore[arg-type]  # Its stub is wrong.
    return lambda x: np.asarray(index.search(x, K)[1], np.int64)


def binary_searches(library: Library, codes: NDArray[np.uint8], description: str, stack: ExitStack) -> list[Search]:
    ours = library.make("faiss_index_binary_factory", ctypes.c_int(8 * codes.shape[1]), description.encode())
    stack.callback(library.functions.faiss_IndexBinary_free, ours)
    theirs = faiss.index_binary_factory(8 * codes.shape[1], description)
    for step in ("train", "add"):
        library.call(f"faiss_IndexBinary_{step}", ours, len(codes), codes)
        getattr(theirs, step)(codes)
    search = caller(library, "faiss_IndexBinary_search", ours, np.int32)
    return [search, lambda x: np.asarray(theirs.search(x, K)[1], np.int64)]


def compare(library: Library, chosen: data.Data, truth: Labels, case: str, options: argparse.Namespace) -> None:
    def bits(vectors: Vectors) -> NDArray[np.uint8]:
        return np.packbits(vectors > chosen.rows.mean(axis=0), axis=1)

    with ExitStack() as stack:
        queries: Queries = chosen.queries
        if case.startswith("B"):
            searches, queries = binary_searches(library, bits(chosen.rows), case, stack), bits(queries)
        else:
            ours, _, theirs = case.partition("/")
            searches = [our_search(library, chosen, ours, stack), their_search(chosen, theirs or ours)]
        cells = [chosen.name, case]
        cells += [f"{recall(search(queries[: len(truth)]), truth):.4f}" for search in searches]
        cells += [f"{ms:.1f}" for ms in race(searches, [queries[:BATCH]], options)]
        cells += [f"{ms:.3f}" for ms in race(searches, [queries[i : i + 1] for i in range(SINGLES)], options)]
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the path of libnearside.so")
    parser.add_argument("data", help=data.HELP)
    parser.add_argument(
        "cases",
        nargs="+",
        help="descriptions, each with any settings: IVF256,Flat:nprobe=8. After a slash, another for Faiss.",
    )
    parser.add_argument("--rows", type=int, help="how many of the rows are indexed")
    parser.add_argument("--checked", type=int, default=3_000, help="the queries whose recall is measured")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for one core of a shared machine, under taskset")
    options = parser.parse_args()
    library = Library(options.library)
    chosen = data.load(options.data)
    chosen.rows = chosen.rows[: options.rows]
    with Index(library, chosen.rows.shape[1], "Flat", chosen.metric) as exact:
        exact.fill(chosen.rows)
        truth = exact.search(chosen.queries[: options.checked], K)

    print(f"k = {K}; faiss-cpu {faiss.__version__}, {faiss.omp_get_max_threads()} threads")
    print(f"| Data | Index | Recall | Faiss | {BATCH} queries, ms | Faiss | 1 query, ms | Faiss |")
    for case in options.cases:
        compare(library, chosen, truth, case, options)


if __name__ == "__main__":
    main()
