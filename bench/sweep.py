"""Varies one size of a search at a time. Needs PyTorch, to make many rows where they are used."""

import ctypes
import math
from collections.abc import Iterator

import torch
from faiss_abi import Index, Library
from plots import Point

DIM, ROWS, QUERIES, K = 128, 200_000, 1_000, 10
DIMS = (1, 2, 3, 4, 6, 8, 12, 17, 32, 48, 65, 100, 128, 129, 257, 384, 768, 1_025, 1_536, 2_049, 4_096)
ROW_COUNTS = (1_000, 3_000, 10_000, 30_000, 100_000, 300_000, 10**6, 3 * 10**6, 10**7, 10**8)
BATCHES = (1, 2, 4, 5, 8, 16, 32, 33, 64, 65, 128, 256, 512, 1_000, 3_000, 10_000, 30_000, 100_000)
KS = (1, 3, 10, 32, 33, 64, 100, 128, 200, 300, 500, 1_000, 2_048)
NARROW_DIM = 32  # While the rows vary, so that the most fit one card.
CHUNK = 10**7
PROBES, EF_SEARCH = 16, 64


class Clusters:
    """Overlapping clusters in at most 24 dimensions, bent into `dim`."""

    def __init__(self, dim: int, gpu: bool) -> None:
        torch.manual_seed(dim)
        latent = min(dim, 24)
        self.centres = torch.randn(1_000, latent, device="cuda" if gpu else "cpu")
        self.bend = torch.randn(latent, dim, device=self.centres.device) / math.sqrt(latent)

    def draw(self, count: int) -> torch.Tensor:
        points = self.centres[torch.randint(len(self.centres), (count,), device=self.centres.device)]
        rows = torch.asinh(points.add_(torch.randn_like(points), alpha=0.7) @ self.bend)
        return rows.add_(torch.randn_like(rows), alpha=0.1)

    def adds(self, count: int, whole: bool) -> Iterator[torch.Tensor]:
        """The rows of each add. A graph takes them `whole`, and then needs the card's memory for its build."""
        if not whole or count <= CHUNK:
            yield from (self.draw(min(CHUNK, count - first)) for first in range(0, count, CHUNK))
            return
        rows = torch.empty(count, self.bend.shape[1])
        for chunk in rows.split(CHUNK):
            chunk.copy_(self.draw(len(chunk)))
        torch.cuda.empty_cache()
        yield rows


def searches(
    library: Library, case: str, dim: int, rows: int, shapes: list[tuple[str, int, int, int]], gpu: bool
) -> Iterator[Point]:
    """Builds one index. A shape is the axis, the place on it, the queries and k. `IVF,` gets lists to suit the rows."""
    lists = 2 ** round(math.log2(min(4 * math.sqrt(rows), rows / 50)))
    source = Clusters(dim, gpu)
    with Index(library, dim, case.replace("IVF,", f"IVF{lists},"), "L2", gpu) as index:
        for number, chunk in enumerate(source.adds(rows, whole=index.is_graph)):
            chunk[-1, -1].item()  # Waits for the rows.
            for call in ("faiss_Index_add",) if number else ("faiss_Index_train", "faiss_Index_add"):
                library.call(call, index.handle, len(chunk), ctypes.c_void_p(chunk.data_ptr()))
        effort = EF_SEARCH if index.is_graph else PROBES if "IVF" in case else 0
        for axis, place, count, k in shapes:
            ms = index.timed(source.draw(count).cpu().numpy(), k, effort)[0]
            yield Point(
                axis if axis == "Queries" else f"{axis}; batch of {count:,}", library.name, case, place, count, ms, None
            )


def jobs(libraries: list[Library], case: str, max_rows: int, gpu: bool) -> Iterator[Iterator[Point]]:
    sizes = (QUERIES, 1)
    builds = [(dim, ROWS, [("Dimensions", dim, count, K) for count in sizes]) for dim in DIMS]
    builds += [(NARROW_DIM, rows, [("Rows", rows, count, K) for count in sizes]) for rows in ROW_COUNTS]
    builds.append((DIM, ROWS, [("k", k, count, k) for count in sizes for k in KS]))
    builds.append((DIM, ROWS, [("Queries", count, count, K) for count in BATCHES]))
    for dim, rows, shapes in builds:
        yield from (searches(library, case, dim, rows, shapes, gpu) for library in libraries if rows <= max_rows)
