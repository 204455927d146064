"""Times Nearside's CPU search and faiss-cpu's side by side, and measures the recall of each.

Needs `pip install faiss-cpu numpy`. Each library trains its own index.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import data
import faiss
import numpy as np
from faiss_abi import METRICS, Index, Labels, Library, Vectors, recall

Search = Callable[[Vectors], Labels]

K = 10
BATCH = 1_000
SINGLES = 100
SETTLE_SECONDS = 0.1  # Lets the other library's threads stop spinning.


def race(searches: list[Search], calls: list[Vectors], repeats: int) -> list[float]:
    """Each search's median milliseconds for a call. They take turns, after a round to warm up."""
    times: list[list[float]] = [[] for _ in searches]
    for _ in range(repeats + 1):
        for search, taken in zip(searches, times, strict=True):
            time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            for queries in calls:
                search(queries)
            taken.append((time.perf_counter() - start) * 1000 / len(calls))
    return [statistics.median(taken[1:]) for taken in times]


def compare(library: Library, chosen: data.Data, truth: Labels, case: str, repeats: int) -> None:
    description, _, settings = case.partition(":")
    dim = chosen.rows.shape[1]
    ours = Index(library, dim, description, chosen.metric, settings=settings)
    ours.fill(chosen.rows)
    theirs = faiss.index_factory(dim, description, METRICS[chosen.metric])
    theirs.train(chosen.rows)
    theirs.add(chosen.rows)
    faiss.ParameterSpace().set_index_parameters(theirs, settings)  # type: ignore[arg-type]  # Its stub is wrong.

    searches: list[Search] = [lambda x: ours.search(x, K), lambda x: np.asarray(theirs.search(x, K)[1], np.int64)]
    cells = [chosen.name, case]
    cells += [f"{recall(search(chosen.queries[: len(truth)]), truth):.4f}" for search in searches]
    cells += [f"{ms:.1f}" for ms in race(searches, [chosen.queries[:BATCH]], repeats)]
    cells += [f"{ms:.3f}" for ms in race(searches, [chosen.queries[i : i + 1] for i in range(SINGLES)], repeats)]
    print("|", " | ".join(cells), "|", flush=True)
    ours.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the path of libnearside.so")
    parser.add_argument("data", help=data.HELP)
    parser.add_argument("cases", nargs="+", help="descriptions, each with any settings: IVF256,Flat:nprobe=8")
    parser.add_argument("--checked", type=int, default=3_000, help="the queries whose recall is measured")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    library = Library(options.library)
    chosen = data.load(options.data)
    exact = Index(library, chosen.rows.shape[1], "Flat", chosen.metric)
    exact.fill(chosen.rows)
    truth = exact.search(chosen.queries[: options.checked], K)
    exact.close()

    print(f"k = {K}; faiss-cpu {faiss.__version__}, {faiss.omp_get_max_threads()} threads")
    print(f"| Data | Index | Recall | Faiss | {BATCH} queries, ms | Faiss | 1 query, ms | Faiss |")
    for case in options.cases:
        compare(library, chosen, truth, case, options.repeats)


if __name__ == "__main__":
    main()
