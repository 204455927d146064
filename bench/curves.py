"""Measures speed against recall on a GPU, and draws the curves. Drawing needs `pip install matplotlib`."""

import argparse
import json
import statistics
import time
from pathlib import Path

import data
from faiss_abi import Index, Library, recall

K = 10
PROBES = (1, 2, 4, 8, 16, 32, 64)
REPEATS = 5

Curves = dict[str, list[tuple[float, float]]]


def measure(library: Library, chosen: data.Data, cases: list[str]) -> Curves:
    """For exact search and for each case, (recall, queries a second) at each nprobe."""
    curves: Curves = {}
    truth = None
    for case in ["Flat", *cases]:
        description, _, settings = case.partition(":")
        index = Index(library, chosen.rows.shape[1], description, chosen.metric, gpu=True)
        index.fill(chosen.rows)
        for probes in [f"nprobe={n}" for n in PROBES] if "IVF" in description else [""]:
            index.adjust(f"{settings},{probes}")
            found = index.search(chosen.queries, K)
            truth = found if truth is None else truth
            seconds = []
            for _ in range(REPEATS):
                start = time.perf_counter()
                index.search(chosen.queries, K)
                seconds.append(time.perf_counter() - start)
            rate = len(chosen.queries) / statistics.median(seconds)
            curves.setdefault(case, []).append((recall(found, truth), rate))
        index.close()
    return curves


def draw(panels: dict[str, Curves], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5 * len(panels), 4.2), layout="constrained")
    for number, (title, curves) in enumerate(panels.items()):
        axes = figure.add_subplot(1, len(panels), number + 1)
        for case, points in curves.items():
            axes.plot([p[0] for p in points], [p[1] / 1e6 for p in points], "o-", markersize=4, label=case)
        axes.set(title=title, xlabel=f"Recall of the {K} nearest", ylabel="Million queries a second", ylim=0)
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    measuring = actions.add_parser("measure", help="print the curves as JSON")
    measuring.add_argument("library", type=Path, help="the path of libnearside.so")
    measuring.add_argument("data", help=data.HELP)
    measuring.add_argument("cases", nargs="+", help="descriptions, each with any settings: PQ8,RFlat:k_factor_rf=4")
    drawing = actions.add_parser("draw", help="draw such files side by side")
    drawing.add_argument("picture", type=Path)
    drawing.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()
    if options.action == "draw":
        draw({k: v for file in options.files for k, v in json.loads(file.read_bytes()).items()}, options.picture)
        return
    chosen = data.load(options.data)
    title = "{}, {:,} x {}".format(chosen.name, *chosen.rows.shape)
    print(json.dumps({title: measure(Library(options.library), chosen, options.cases)}))


if __name__ == "__main__":
    main()
