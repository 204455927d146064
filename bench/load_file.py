"""Times loading a cached file of a million vectors to GPU 0, and reports the host memory that this adds."""

import argparse
import ctypes
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from faiss_abi import Index, Library

PARTS = 10


def write(library_path: Path, path: Path, description: str, dim: int) -> None:
    library = Library(library_path)
    index = Index(library, dim, description, "L2", gpu=True)
    rows = np.random.default_rng(1).random((1_000_000 // PARTS, dim), np.float32)
    for _ in range(PARTS):
        index.fill(rows)
    start = time.perf_counter()
    library.call("faiss_write_index_fname", index.handle, bytes(path))
    print(f"saved {path.stat().st_size / 1e6:.0f} MB in {time.perf_counter() - start:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the path of libnearside.so")
    parser.add_argument("--description", default="Flat")
    parser.add_argument("--dim", type=int, default=768)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "index.faiss"
        arguments = (options.library, path, options.description, options.dim)
        writer = multiprocessing.get_context("spawn").Process(target=write, args=arguments)
        writer.start()
        writer.join()
        library = Library(options.library)
        context_holder = Index(library, 1, "Flat", "L2", gpu=True)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for _ in range(3):
            start = time.perf_counter()
            index = library.make("nearside_index_load", bytes(path), ctypes.c_int(0), None, None)
            seconds = time.perf_counter() - start
            added = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6
            print(f"loaded in {seconds:.2f} s; peak host memory is up by {added:.0f} MB")
            library.functions.faiss_Index_free(index)
        context_holder.close()


if __name__ == "__main__":
    main()
