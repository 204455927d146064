import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa


def squared_distances(queries, rows):
    return ((np.asarray(queries, np.float64)[:, None] - rows[None]) ** 2).sum(2)


def assert_nearest(results, queries, rows):
    distances, ids = (result if isinstance(result, np.ndarray) else result.to_numpy() for result in results)
    every = squared_distances(queries, rows)
    best = np.argsort(every, axis=1, kind="stable")[:, : ids.shape[1]]
    np.testing.assert_array_equal(ids, best)
    np.testing.assert_array_equal(distances, np.take_along_axis(every, best, 1))


def vector_batch(rows, ids):
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(rows.reshape(-1)), rows.shape[1])
    return pa.record_batch({"id": pa.array(ids, pa.int64()), "vector": vectors})


def mixed_batch():
    count = 40
    return pa.record_batch(
        {
            "number": pa.array([None if i % 7 == 0 else i for i in range(count)], pa.int32()),
            "flag": [i % 3 == 0 for i in range(count)],
            "text": [None if i % 5 == 0 else "é" * i for i in range(count)],
            "list": [list(range(i % 4)) for i in range(count)],
            "record": [{"x": i / 2, "y": str(i)} for i in range(count)],
            "word": pa.array(["ab"[i % 2] for i in range(count)]).dictionary_encode(),
        },
        metadata={"source": "test"},
    )


def in_another_process(job, *arguments):
    """Runs a function of worker.py, and returns what it does."""
    command = [sys.executable, str(Path(__file__).with_name("worker.py")), job, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 0, f"{job} ended with {done.returncode}:\n{done.stderr}"
    return json.loads(done.stdout.splitlines()[-1])
