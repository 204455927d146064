"""Vectors to try an index on."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

# By their full names, since a program may have imported this module as faiss.contrib.datasets.
from nearside import InvalidArgumentError, _checks
from nearside.faiss import METRIC_INNER_PRODUCT, METRIC_L2, knn

_METRICS = {"L2": METRIC_L2, "IP": METRIC_INNER_PRODUCT}


class SyntheticDataset:
    """`nt` vectors to train on, `nb` to store and `nq` queries, all from one distribution. They are not Faiss's.

    As in embeddings, the variance falls from one principal axis to the next.
    """

    def __init__(self, d: int, nt: int, nb: int, nq: int, metric: Literal["L2", "IP"] = "L2", seed: int = 1338) -> None:
        if metric not in _METRICS:
            raise InvalidArgumentError(f"metric is {metric!r}; it must be 'L2' or 'IP'")
        self.d, self.metric = _checks.integer(d, "d", 1), metric
        self.nt, self.nb, self.nq = _checks.integer(nt, "nt"), _checks.integer(nb, "nb"), _checks.integer(nq, "nq")
        random = np.random.default_rng(seed)
        axes = np.linalg.qr(random.standard_normal((d, d)))[0] / np.arange(1, d + 1)[:, None]

        def draw(count: int) -> NDArray[np.float32]:
            return np.asarray(random.standard_normal((count, d)) @ axes, np.float32)

        self.xt, self.xb, self.xq = draw(nt), draw(nb), draw(nq)

    def get_train(self, maxtrain: int | None = None) -> NDArray[np.float32]:
        return self.xt[:maxtrain]

    def get_database(self) -> NDArray[np.float32]:
        return self.xb

    def get_queries(self) -> NDArray[np.float32]:
        return self.xq

    def get_groundtruth(self, k: int = 100) -> NDArray[np.int64]:
        """The positions of each query's `k` best stored vectors."""
        ids: NDArray[np.int64] = knn(self.xq, self.xb, k, _METRICS[self.metric])[1]
        return ids
