"""Data for the tests, writers for each format, and the right answers by NumPy."""

import numpy as np

_random = np.random.default_rng(7)
# Small whole numbers, which every element type holds and whose sums are exact in float32.
VECTORS = _random.integers(0, 128, (1000, 12)).astype(np.float32)
QUERIES = _random.integers(0, 128, (40, 12)).astype(np.float32)
IDS = _random.permutation(1000) * 3 + 2**40


def nearest(vectors=VECTORS, queries=QUERIES, k=10, metric="l2"):
    vectors, queries = vectors.astype(np.float64), queries.astype(np.float64)
    if metric == "cosine":
        vectors, queries = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (vectors, queries))
    scores = ((queries[:, None] - vectors) ** 2).sum(axis=2) if metric == "l2" else queries @ vectors.T
    rows = np.argsort(scores if metric == "l2" else -scores, axis=1, kind="stable")[:, :k]
    return rows, np.take_along_axis(scores, rows, axis=1)


def recall(found, truth):
    return sum(len(set(a) & set(b)) for a, b in zip(found, truth, strict=True)) / truth.size


def vecs(array, dtype):
    """The bytes of a .fvecs, .bvecs or .ivecs."""
    lengths = np.full((len(array), 1), array.shape[1], "<i4")
    return np.hstack([lengths.view(np.uint8), np.ascontiguousarray(array, dtype).view(np.uint8)]).tobytes()


def counted(array, dtype):
    """The bytes of a .fbin or .ibin."""
    return np.array(array.shape, "<u4").tobytes() + array.astype(dtype).tobytes()
