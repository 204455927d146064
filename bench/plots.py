"""The measurements of compare.py, their cliffs, and their picture."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

STYLES = ("o-", "s--", "^:", "x-.")
CLIFF = 1.5


@dataclass
class Point:
    panel: str
    library: str
    case: str
    setting: int  # nprobe or efSearch, or in a sweep the quantity that the panel names.
    queries: int
    ms: float
    recall: float | None  # None in a sweep.
    bytes: float | None = None  # Of a row.

    @staticmethod
    def read(path: Path) -> list["Point"]:
        with path.open(encoding="utf-8-sig", newline="") as file:
            _, *rows = filter(None, csv.reader(file, delimiter="\t"))
        return [
            Point(panel, library, case, int(setting), int(queries), float(ms), *(float(x) if x else None for x in rest))
            for panel, library, case, setting, queries, ms, *rest in rows
        ]


def cliffs(points: list[Point]) -> Iterator[str]:
    """The points that take over CLIFF times as long as any larger one on their line."""

    def line_of(point: Point) -> tuple[str, str, str]:
        return point.library, point.case, point.panel

    for name, members in groupby(sorted((p for p in points if p.recall is None), key=line_of), line_of):
        line = sorted(members, key=lambda point: point.setting)
        for number, point in enumerate(line):
            quickest = min(line[number:], key=lambda larger: larger.ms)
            if (ratio := point.ms / quickest.ms) > CLIFF:
                yield f"{', '.join(name)}: {point.setting:,} takes {ratio:.1f} times as long as {quickest.setting:,}"


def draw(points: list[Point], path: Path, with_bytes: bool = False) -> None:
    """A case has one colour in all libraries, and a library one kind of line.

    With `with_bytes`, each panel of speeds has one of sizes beside it.
    """
    from matplotlib import rcParams
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, LogLocator

    rcParams["text.parse_math"] = False  # Names come from paths, which may hold a dollar sign.
    libraries = list(dict.fromkeys(point.library for point in points))
    panels = list(dict.fromkeys((p.panel, sized) for p in points for sized in (False, with_bytes and bool(p.bytes))))
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(5 * columns, 4.4 * rows), layout="constrained")
    for number, (panel, sized) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, number + 1)
        shown = [point for point in points if point.panel == panel and (point.bytes or not sized)]
        cases = list(dict.fromkeys(point.case for point in shown))
        swept = shown[0].recall is None
        for library, case in dict.fromkeys((point.library, point.case) for point in shown):
            line = [point for point in shown if (point.library, point.case) == (library, case)]
            axes.plot(
                [p.setting if p.recall is None else p.recall for p in line],
                [p.bytes or 0 if sized else p.ms if swept else p.queries / p.ms / 1e3 for p in line],
                STYLES[libraries.index(library) % len(STYLES)],
                color=f"C{cases.index(case)}",
                markersize=4,
                label=f"{library}: {case}" if len(libraries) > 1 else case,
            )
        if swept:
            axes.set(xlabel=panel, ylabel="Milliseconds a call", xscale="log", yscale="log")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        elif sized:
            axes.set(xlabel="Recall", ylabel="Bytes a row", yscale="log")
        else:
            axes.set(title=panel, xlabel="Recall", ylabel="Million queries a second", ylim=0)
        if swept or sized:
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
        axes.grid(alpha=0.3, which="both")
        axes.legend(fontsize=7, loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, frameon=False)
    figure.savefig(path, dpi=90)
