"""Comparing search results."""

import numpy as np
from numpy.typing import NDArray

# By its full name, since a program may have imported this module as faiss.contrib.evaluation.
from nearside.faiss import eval_intersection
from nearside.faiss._object import ShapeError


def knn_intersection_measure(I1: NDArray[np.int64], I2: NDArray[np.int64]) -> float:
    """The share of the results that two tables of one shape have in common, row by row."""
    if np.shape(I1) != np.shape(I2):
        raise ShapeError(f"I1 has shape {np.shape(I1)} and I2 {np.shape(I2)}; they must be equal")
    return eval_intersection(I1, I2) / int(np.size(I1))
