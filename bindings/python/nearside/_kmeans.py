"""k-means."""

import numpy as np
from numpy.typing import NDArray

from . import _checks, _native, _options, _vectors
from ._checks import INT32_MAX
from ._errors import InvalidArgumentError
from ._index import Index, Metric
from ._operands import Array
from ._options import Progress
from ._placement import Device
from ._resources import Resources, or_default
from ._streams import Stream


def kmeans(
    vectors: Array,
    k: int,
    *,
    rounds: int = 25,
    runs: int = 1,
    seed: int = 1234,
    max_points_per_centroid: int = 256,
    spherical: bool = False,
    metric: Metric = "l2",
    device: Device = "auto",
    progress: Progress | None = None,
    timeout: float | None = None,
    stream: Stream | None = None,
    resources: Resources | None = None,
) -> NDArray[np.float32]:
    """Returns `k` centroids, the best of `runs` random restarts. One seed gives the same bits on every device.

    With `spherical` they have unit length. More than `k * max_points_per_centroid` vectors are sampled.
    """
    if metric == "cosine":
        raise InvalidArgumentError("metric is 'cosine'; k-means takes 'inner_product' with spherical=True instead")
    settings = (
        _checks.integer(k, "k", 1, INT32_MAX),
        _checks.integer(rounds, "rounds", 0, INT32_MAX),
        _checks.integer(runs, "runs", 1, INT32_MAX),
        _checks.integer(seed, "seed", 0, INT32_MAX),
        _checks.integer(max_points_per_centroid, "max_points_per_centroid", 1, INT32_MAX),
    )
    resources = or_default(resources)
    operand = _vectors.matrix(vectors, resources, "vectors")
    index = Index(operand.shape[1], metric=metric, device=device, resources=resources)
    given = _vectors.Vectors(operand, resources, index._device, "vectors")
    options = _options.reporting(progress, timeout, index._reporting)
    with given.work(stream) as work:
        address = given.place(work, options)
        centroids = _native.kmeans(index._handle, given.count, address, *settings, bool(spherical), options)
    return np.frombuffer(centroids, np.float32).reshape(-1, index.dim)
