"""Settings by name, and trying their combinations."""

import ctypes
import math
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _abi, _checks
from .._errors import InvalidArgumentError
from .._operands import Array
from . import _arrays
from ._arrays import Items, Vector
from ._binary import IndexBinary
from ._index import Index
from ._object import Object, Settings, positive


class AutoTuneCriterion(Object):
    """The quality, from 0 to 1, of the `R` first results of `nq` queries."""

    nq: int
    nnn: int
    R: int

    _truth: NDArray[np.int64] | None = None

    def __init__(self, nq: int, R: int) -> None:
        self.nq = positive(nq, "nq")
        self.nnn = self.R = positive(R, "R")

    def set_groundtruth(self, D: Array | None, I: Array) -> None:
        self._truth = _arrays.ids(I, (self.nq, _arrays.matrix(I, None, "I").shape[1]), "I").copy()

    def evaluate(self, D: Array | None, I: Array) -> float:
        if self._truth is None:
            raise InvalidArgumentError("there is no ground truth; call set_groundtruth first")
        return self._score(self._truth, _arrays.ids(I, (self.nq, self.nnn), "I")[:, : self.R])

    def _score(self, truth: NDArray[np.int64], found: NDArray[np.int64]) -> float:
        raise TypeError("AutoTuneCriterion is abstract")


class OneRecallAtRCriterion(AutoTuneCriterion):
    def _score(self, truth: NDArray[np.int64], found: NDArray[np.int64]) -> float:
        return float(np.mean((found == truth[:, :1]).any(axis=1)))


class IntersectionCriterion(AutoTuneCriterion):
    def _score(self, truth: NDArray[np.int64], found: NDArray[np.int64]) -> float:
        if truth.shape[1] < self.R:
            raise InvalidArgumentError(f"the ground truth has {truth.shape[1]} neighbours, and R is {self.R}")
        return _arrays.common_ids(truth[:, : self.R], found) / found.size


class OperatingPoint(Settings):
    perf: float = 0.0
    t: float = 0.0
    key: str = ""
    cno: int = -1


class OperatingPoints(Object):
    """Trials, and those among them that no other beats in both quality and time."""

    all_pts: Items[OperatingPoint]

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.all_pts = Items()

    @property
    def optimal_pts(self) -> Items[OperatingPoint]:
        """By rising quality and time. As in Faiss, the first stands for doing nothing."""
        best = Items([OperatingPoint()])
        for point in sorted(self.all_pts, key=lambda it: (it.t, -it.perf)):
            if point.perf > best[-1].perf:
                best.append(point)
        return best

    def add(self, perf: float, t: float, key: str, cno: int = 0) -> bool:
        self.all_pts.append(point := OperatingPoint(perf=perf, t=t, key=key, cno=cno))
        return point in self.optimal_pts

    def t_for_perf(self, perf: float) -> float:
        return next((point.t for point in self.optimal_pts if point.perf >= perf), 1e50)

    def display(self, only_optimal: bool = True) -> None:
        for point in self.optimal_pts if only_optimal else self.all_pts:
            print(f"cno={point.cno} key={point.key} perf={point.perf:.4f} t={point.t:.3f}")


class ParameterRange(Object):
    name: str

    def __init__(self, name: str = "") -> None:
        self.name, self._values = name, _arrays.own_vector("values", np.float64)

    @property
    def values(self) -> Vector:
        return self._values


class ParameterSpace(Object):
    """Sets nprobe, max_codes, ht, k_factor_rf, efSearch, efConstruction, verbose and quantizer_<name>."""

    parameter_ranges: Items[ParameterRange]
    verbose: int = 1
    # `explore` tries at most this many combinations, or with 0 all.
    n_experiments: int = 500
    # It repeats a search until this many seconds have passed.
    min_test_duration: float = 0.0

    def __init__(self) -> None:
        self.parameter_ranges = Items()

    def add_range(self, name: str) -> ParameterRange:
        if not any(it.name == name for it in self.parameter_ranges):
            self.parameter_ranges.append(ParameterRange(_checks.text(name, "name")))
        return next(it for it in self.parameter_ranges if it.name == name)

    def initialize(self, index: Index | IndexBinary) -> None:
        """Adds powers of two for each setting that trades the index's speed for recall."""
        ranges: dict[str, list[int]] = {}
        if isinstance(index, IndexBinary):
            lists = getattr(index, "nlist", 0)
        else:
            layers = _checks.instance(index, Index, "index")._outline().layers()
            lists = layers[-1].values.get("nlist", 0)
            if "Refine" in index._kinds():
                ranges["k_factor_rf"] = [2**i for i in range(7)]
            if "HNSW" in index._kinds():
                ranges["efSearch"] = [2**i for i in range(2, 10)]
        if lists > 0:
            ranges["nprobe"] = [2**i for i in range(13) if i == 0 or 2**i < lists]
        for name, values in ranges.items():
            self.add_range(name).values._assign(np.array(values, np.float64))

    def n_combinations(self) -> int:
        return math.prod(it.values.size() for it in self.parameter_ranges)

    def combination_name(self, cno: int) -> str:
        rest, items = _checks.integer(cno, "cno", 0, self.n_combinations() - 1), []
        for it in self.parameter_ranges:
            rest, position = divmod(rest, it.values.size())
            items.append(f"{it.name}={it.values.at(position):.15g}")
        return ",".join(items)

    def set_index_parameter(self, index: Index | IndexBinary, name: str, val: float) -> None:
        value = _checks.real(val, "val")
        if _checks.text(name, "name") == "verbose":
            index.verbose = value != 0
        elif isinstance(index, IndexBinary):
            space = _abi.make("faiss_ParameterSpace_new", "faiss_ParameterSpace_free")
            arguments = index._handle, name.encode(), ctypes.c_double(value)
            _abi.call("faiss_ParameterSpace_set_index_parameter_binary", space, *arguments)
        else:
            _checks.instance(index, Index, "index")._set(name, value)

    def set_index_parameters(self, index: Index | IndexBinary, description: str | int) -> None:
        """Takes items such as "nprobe=32,k_factor_rf=4", or the number of a combination."""
        text = description if isinstance(description, str) else self.combination_name(description)
        for item in text.replace(",", " ").split():
            name, _, number = item.partition("=")
            try:
                value = float(number)
            except ValueError:
                raise InvalidArgumentError(f"{item!r} is not a name and a number, as in 'nprobe=32'") from None
            self.set_index_parameter(index, name, value)

    def display(self) -> None:
        for it in self.parameter_ranges:
            print(f"{it.name}: {it.values._read().tolist()}")

    def explore(self, index: Index | IndexBinary, xq: Array, crit: AutoTuneCriterion) -> OperatingPoints:
        """Times a search with each combination, or with an even sample of them. The index keeps the last."""
        _checks.instance(crit, AutoTuneCriterion, "crit")
        total, points = self.n_combinations(), OperatingPoints()
        count = min(total, _checks.integer(self.n_experiments, "n_experiments") or total)
        numbers: Any = np.linspace(0, total - 1, count).round().astype(np.int64)
        for number in numbers.tolist():
            self.set_index_parameters(index, number)
            start, runs = time.perf_counter(), 0
            while runs == 0 or time.perf_counter() - start < self.min_test_duration:
                found, runs = index.search(xq, crit.nnn), runs + 1
            seconds = (time.perf_counter() - start) / runs
            points.add(crit.evaluate(*found), seconds, self.combination_name(number), number)
            if self.verbose > 0:
                print(f"{points.all_pts[-1].key}: quality {points.all_pts[-1].perf:.4f} in {seconds:.3f} s", flush=True)
        return points
