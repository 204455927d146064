"""Times libraries of the Faiss C ABI side by side, and draws the results.

It prints a tab-separated row a measurement. Needs NumPy, and matplotlib to draw.
"""

import argparse
import csv
import sys
from collections.abc import Iterator
from dataclasses import astuple, fields
from pathlib import Path

import data
import numpy as np
from faiss_abi import Index, Labels, Library, recall
from plots import Point, cliffs, draw

K = 10
PROBES = (1, 2, 4, 8, 16, 32, 64)
EF_SEARCH = (16, 32, 48, 64, 96, 128, 256)
CHECKED = 200


def true_neighbours(chosen: data.Data) -> Labels:
    """Of the first queries, in float64, so that they come from no library under test."""
    queries = chosen.queries[:CHECKED].astype(np.float64)
    costs = np.empty((len(queries), len(chosen.rows)))
    for first in range(0, len(chosen.rows), 65_536):
        rows = chosen.rows[first : first + 65_536].astype(np.float64)
        bias = (rows * rows).sum(axis=1) / 2 if chosen.metric == "L2" else 0
        costs[:, first : first + len(rows)] = bias - queries @ rows.T
    return np.argpartition(costs, K - 1, axis=1)[:, :K]


def curve(
    library: Library, chosen: data.Data, truth: Labels, case: str, options: argparse.Namespace
) -> Iterator[Point]:
    description, _, settings = case.partition(":")
    with Index(library, chosen.rows.shape[1], description, chosen.metric, not options.cpu, settings) as index:
        index.fill(chosen.rows)
        size = index.bytes_a_row(len(chosen.rows))
        for effort in EF_SEARCH if index.is_graph else options.probes if "IVF" in description else (0,):
            found = recall(index.timed(chosen.queries[:CHECKED], K, effort)[1], truth)
            for batch in options.batches or [len(chosen.queries)]:
                title = "{}, {:,} x {}".format(chosen.name, *chosen.rows.shape)
                title += f"; {batch:,} queries" if options.batches else ""
                queries = chosen.queries[:batch]
                yield Point(
                    title, library.name, case, effort, len(queries), index.timed(queries, K, effort)[0], found, size
                )


def jobs(options: argparse.Namespace) -> Iterator[Iterator[Point]]:
    """The libraries take turns, so that a change in the machine's speed touches all alike."""
    libraries = [Library(path) for path in options.libraries]
    for source in options.data:
        chosen = data.load(source)
        truth = true_neighbours(chosen)
        for case in options.cases:
            yield from (curve(library, chosen, truth, case, options) for library in libraries)
    if options.sweep:
        import sweep

        for case in options.cases:
            yield from sweep.jobs(libraries, case, options.max_rows, not options.cpu)


def measure(options: argparse.Namespace) -> list[Point]:
    table = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    table.writerow(field.name for field in fields(Point))
    points = []
    for job in jobs(options):
        try:
            for point in job:
                points.append(point)
                table.writerow(f"{cell:.4g}" if isinstance(cell, float) else cell for cell in astuple(point))
        except RuntimeError as refusal:
            print(f"Left out: {refusal}", file=sys.stderr)
        sys.stdout.flush()
    return points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", type=Path, nargs="*", help="such as libnearside.so and libfaiss_c.so")
    parser.add_argument("--data", nargs="+", default=[], help=data.HELP)
    parser.add_argument("--cases", nargs="+", default=["Flat"], help="descriptions: PQ8,RFlat:k_factor_rf=4")
    parser.add_argument("--probes", type=int, nargs="+", default=PROBES, help="the values of nprobe")
    parser.add_argument("--batches", type=int, nargs="+", help="the queries of a call; by default all")
    parser.add_argument("--sweep", action="store_true", help="vary the dimensions, rows, queries and k; needs PyTorch")
    parser.add_argument("--max-rows", type=int, default=10**7, help="of a sweep, which goes up to 100 million")
    parser.add_argument("--cpu", action="store_true", help="leave the indexes on the CPU")
    parser.add_argument("--earlier", type=Path, nargs="+", default=[], help="saved output to draw as well")
    parser.add_argument("--picture", type=Path, help="a .png or .svg file to write")
    parser.add_argument("--bytes", action="store_true", help="draw the bytes of a row too")
    options = parser.parse_args()
    if not options.earlier and not (options.libraries and (options.data or options.sweep)):
        parser.error("give a library, and --data or --sweep")
    points = [point for path in options.earlier for point in Point.read(path)]
    points += measure(options) if options.libraries else []
    if not points:
        sys.exit("Nothing could be measured.")
    for cliff in cliffs(points):
        print(f"Cliff: {cliff}", file=sys.stderr)
    if options.picture:
        draw(points, options.picture, options.bytes)


if __name__ == "__main__":
    main()
