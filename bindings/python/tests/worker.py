"""The jobs that tests run in a second process."""

import json
import sys
import threading
from pathlib import Path

import numpy as np

import nearside


def increment_buffer(path):
    buffer = nearside.Buffer.open_shared(Path(path).read_bytes()).view(np.int32)
    seen = buffer.to_numpy()
    buffer.copy_from(seen + 1)
    return seen.tolist()


def read_batches(packed, stream):
    import pyarrow as pa

    batch = nearside.Batch.from_buffer(nearside.Buffer.open_shared(Path(packed).read_bytes()))
    table = nearside.read_arrow_ipc(nearside.Buffer.open_shared(Path(stream).read_bytes()))
    return [batch.device, pa.record_batch(batch.to_host()).to_pydict(), table.to_pydict()]


def search_index(path, queries_path):
    resources = nearside.Resources()
    resources.synchronize()
    free = resources.free_bytes()
    index = nearside.Index.open_shared(Path(path).read_bytes(), resources=resources)
    queries = np.load(queries_path)
    distances, ids = index.search(queries, 10)
    added = free - resources.free_bytes()
    try:
        index.add(queries)
        refused = False
    except nearside.UnsupportedError:
        refused = True
    return {"len": len(index), "distances": distances.tolist(), "ids": ids.tolist(), "added": added, "refused": refused}


def open_damaged(path):
    share = Path(path).read_bytes()
    flipped = [share[:at] + bytes([share[at] ^ 1]) + share[at + 1 :] for at in range(len(share))]
    opened = []
    for damaged in [*flipped, share[:-1], share + b"\0", b""]:
        try:
            nearside.Buffer.open_shared(damaged)
            opened.append(damaged.hex())
        except nearside.InvalidArgumentError:
            pass
    return {"opened": opened, "whole": nearside.Buffer.open_shared(share).nbytes}


def meet_numba(first):
    """Whichever library comes first makes the context."""
    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda's compiler needs this name, which NumPy 2.5 dropped.
    from numba import cuda

    def ours():
        return nearside.Resources.default().context(0)

    def numbas():
        handle = cuda.current_context().handle
        return int(getattr(handle, "value", handle))

    contexts = [ask() for ask in ((ours, numbas) if first == "nearside" else (numbas, ours))]

    @cuda.jit
    def increment(array):
        at = cuda.grid(1)
        if at < array.size:
            array[at] += 1

    seen = {}
    for dtype in ["uint8", "int16", "float32"]:
        values = np.arange(32, dtype=dtype)
        buffer, theirs = nearside.Buffer.copy_of(values), cuda.to_device(values)
        seen[dtype] = {
            "by numba": cuda.as_cuda_array(buffer).copy_to_host().tolist(),
            "by nearside": nearside.Buffer.wrap(theirs).to_numpy().tolist(),
        }
        increment[1, 32](buffer)
        seen[dtype]["incremented"] = buffer.to_numpy().tolist()
        seen[dtype]["slices"] = [
            nearside.Buffer.wrap(part).to_numpy().tolist() for part in (theirs[4:12], theirs.reshape(4, 8)[1:3])
        ]
        seen[dtype]["refused"] = [is_refused(part) for part in (theirs[::2], theirs.reshape(4, 8)[:, 1:3])]
    return {"contexts": contexts, "seen": seen}


def is_refused(array):
    try:
        nearside.Buffer.wrap(array)
    except nearside.InvalidArgumentError as error:
        return "contiguous" in str(error)
    return False


def exit_while_searching():
    index = nearside.Index(8, device="cpu")
    index.add(np.ones((1000, 8)))
    started = threading.Semaphore(0)

    def search():
        while True:
            index.search(np.ones((1, 8)), 1)
            started.release()

    for _ in range(3):
        threading.Thread(target=search, daemon=True).start()
    for _ in range(30):
        started.acquire()
    return "left"


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
