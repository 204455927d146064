"""Measures an HNSW index: beside faiss-cpu's, under large changes, and while its rows are replaced.

Needs `pip install faiss-cpu numpy`.
"""

import argparse
import ctypes
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import data
import faiss
import numpy as np
from faiss_abi import METRICS, Index, Labels, Library, Vectors, recall

K = 10
EF_SEARCH = (10, 16, 32, 64, 128)
CHURN_ROUNDS = 5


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


def add(index: Index, rows: Vectors) -> None:
    index.library.call("faiss_Index_add", index.handle, len(rows), rows)


def remove(index: Index, first: int, end: int) -> None:
    selector = index.library.make("faiss_IDSelectorRange_new", first, end)
    index.library.call("faiss_Index_remove_ids", index.handle, selector, ctypes.c_void_p())
    index.library.functions.faiss_IDSelector_free(selector)


def in_faiss(index: Index, twin: Index | None = None) -> Any:
    """Faiss's reading of the index's file. A `twin` on the CPU reads it too."""
    with tempfile.NamedTemporaryFile() as file:
        index.library.call("faiss_write_index_fname", index.handle, file.name.encode())
        if twin is not None:
            twin.library.functions.faiss_Index_free(twin.handle)
            twin.library.call("faiss_read_index_fname", file.name.encode(), 0, ctypes.byref(twin.handle))
        return faiss.read_index(file.name)


def unreachable(index: Index) -> int:
    """How many rows no path on level 0 leads to from the entry node."""
    loaded = in_faiss(index)
    starts = faiss.vector_to_array(loaded.hnsw.offsets)[:-1].astype(np.int64)
    links = faiss.vector_to_array(loaded.hnsw.neighbors)[starts[:, None] + np.arange(loaded.hnsw.nb_neighbors(0))]
    seen = np.zeros(len(starts), bool)
    front = np.array([loaded.hnsw.entry_point])
    while len(front) > 0:
        seen[front] = True
        front = np.unique(links[front])
        front = front[(front >= 0) & ~seen[front]]
    return int((~seen).sum())


@dataclass
class Bench:
    library: Library
    description: str
    gpu: bool
    metric: str
    rows: Vectors
    queries: Vectors

    def new(self, description: str = "") -> Index:
        return Index(self.library, self.rows.shape[1], description or self.description, self.metric, self.gpu)

    def holding(self, rows: Vectors) -> Index:
        """All are trained alike."""
        index = self.new()
        self.library.call("faiss_Index_train", index.handle, len(self.rows), self.rows)
        add(index, rows)
        return index

    def truth(self, rows: Vectors) -> Labels:
        with self.new("Flat") as exact:
            exact.fill(rows)
            return exact.search(self.queries, K)

    def recalls(self, index: Index, truth: Labels) -> str:
        return " | ".join(f"{recall(walk(index, self.queries, ef), truth):.4f}" for ef in EF_SEARCH)

    def beside_faiss(self) -> None:
        truth = self.truth(self.rows)
        theirs = faiss.index_factory(self.rows.shape[1], self.description, METRICS[self.metric])
        with self.new() as ours, Index(self.library, self.rows.shape[1], self.description, self.metric) as on_cpu:
            builds = seconds(ours.fill, self.rows), seconds(theirs.train, self.rows) + seconds(theirs.add, self.rows)
            print("Build: {:.2f} s here, {:.2f} s in Faiss".format(*builds))
            searches = {
                "Ours on the CPU": partial(walk, on_cpu),
                "Our graph in Faiss": partial(their_walk, in_faiss(ours, on_cpu)),
                "Faiss's own": partial(their_walk, theirs),
            }
            cells: dict[str, list[str]] = {name: [] for name in searches}
            for ef in EF_SEARCH:  # They take turns, so that a change in the machine's speed touches all alike.
                times = np.min([[seconds(each, self.queries, ef) for each in searches.values()] for _ in range(3)], 0)
                for (name, search), taken in zip(searches.items(), times, strict=True):
                    cells[name].append(f"{recall(search(self.queries, ef), truth):.4f} in {1000 * taken:.1f} ms")
        for name, row in cells.items():
            print(f"| {name} |", " | ".join(row), "|")

    def changes(self) -> None:
        """Each is timed on an index that has done its like before."""
        truth, count = self.truth(self.rows), len(self.rows)

        def report(change: str, taken: float, index: Index) -> None:
            print(f"| {change}, in {taken:.4f} s | {self.recalls(index, truth)} |")

        with self.holding(self.rows) as index:
            self.library.call("faiss_Index_reset", index.handle)
            report("Built", seconds(add, index, self.rows), index)
            remove(index, count - 1, count)
            add(index, self.rows[-1:])
            for last in 1, 100, count * 9 // 1_000, count // 20:
                removal = seconds(remove, index, count - last, count)
                taken = seconds(add, index, self.rows[-last:])
                report(f"{last:,} removed in {removal:.4f} s and added", taken, index)
        for cut in count // 2, count - count // 10:
            with self.holding(self.rows[:cut]) as index, self.holding(self.rows[cut:]) as other:
                taken = seconds(self.library.call, "nearside_index_merge", index.handle, other.handle)
                report(f"Merged from {cut:,} and {count - cut:,}", taken, index)

    def churn(self, step: int) -> None:
        """The index holds half of the rows. The oldest go, and those of the other half come."""
        halves = np.split(self.rows[: len(self.rows) // 2 * 2], 2)
        last = halves[CHURN_ROUNDS % 2]
        truth = self.truth(last)
        with self.holding(last) as fresh:
            print(f"| {len(last):,} rows, built | {self.recalls(fresh, truth)} |")
        with self.holding(halves[0]) as index:
            start = time.perf_counter()
            for turn in range(1, CHURN_ROUNDS + 1):
                for part in np.array_split(halves[turn % 2], -(-len(last) // step)):
                    remove(index, 0, len(part))
                    add(index, part)
            taken = time.perf_counter() - start
            print(f"| Each replaced {CHURN_ROUNDS} times, in {taken:.1f} s | {self.recalls(index, truth)} |")
            print(f"Rows that cannot be reached: {unreachable(index)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the path of libnearside.so")
    parser.add_argument("data", help=data.HELP)
    parser.add_argument("parts", nargs="+", choices=("faiss", "changes", "churn"))
    parser.add_argument("--description", default="HNSW16")
    parser.add_argument("--rows", type=int, help="take only so many")
    parser.add_argument("--queries", type=int, default=1_000)
    parser.add_argument("--gpu", action="store_true", help="build, change and search ours on a GPU")
    parser.add_argument("--step", type=int, default=100, help="how many rows churn replaces at a time")
    options = parser.parse_args()
    chosen = data.load(options.data)
    rows, queries = chosen.rows[: options.rows], chosen.queries[: options.queries]
    bench = Bench(Library(options.library), options.description, options.gpu, chosen.metric, rows, queries)
    print(f"{chosen.name}, {rows.shape}; faiss-cpu {faiss.__version__}, {faiss.omp_get_max_threads()} threads")
    print(f"| Recall of {len(queries):,} queries at efSearch |", " | ".join(map(str, EF_SEARCH)), "|")
    parts: dict[str, Callable[[], None]] = {
        "faiss": bench.beside_faiss,
        "changes": bench.changes,
        "churn": partial(bench.churn, options.step),
    }
    for part in options.parts:
        parts[part]()


if __name__ == "__main__":
    main()
