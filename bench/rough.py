"""Times exact search on rough data beside ordinary data of the same shape, and checks some answers against float64.

The made-up sets need only NumPy. The real ones come from a file that `--save` writes, which needs
`pip install rdata scipy` and Debian's dict-gcide, r-cran-dslabs and r-cran-mlbench:

- word_counts: the 256 commonest words in each paragraph of the GNU Collaborative International Dictionary of English.
- word_vectors: an SVD of the log counts of its 60,000 commonest words in paragraphs with the 2,000 commonest.
- film_factors: an SVD of the 100,004 MovieLens ratings by GroupLens (Harper and Konstan), with users as the queries.
- shuttle, satellite: the Statlog sets of NASA's radiator sensors and of Landsat pixels, from the UCI repository.

A real set with too few rows is repeated, and each value of a repeat is multiplied by 1 plus Gaussian noise of 10%.
Sets of whole numbers are then rounded again. Queries are held out beforehand, and repeated in the same way.
"""

import argparse
import functools
import gzip
import lzma
import re
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import data
import numpy as np
from faiss_abi import Index, Labels, Library, Vectors
from numpy.random import Generator
from numpy.typing import NDArray

K = 10
CHECKED = 4
SINGLES = 20
REPEAT_NOISE = 0.1

Numbers = NDArray[Any]


def lengths(values: Numbers) -> Vectors:
    return values.astype(np.float32)[:, None]


def heavy_tails(x: Vectors, random: Generator) -> Numbers:
    return x * lengths(1 + random.pareto(1.2, len(x)))


def wild_values(x: Vectors, random: Generator) -> Numbers:
    """One row in 200 has a value in the wrong unit."""
    x = x.copy()
    rows = np.flatnonzero(random.random(len(x)) < 0.005)
    x[rows, random.integers(x.shape[1], size=len(rows))] *= 1e4
    return x


def stand_ins(x: Vectors, random: Generator) -> Numbers:
    """Three columns are often missing, and then hold -9999."""
    x = x.copy()
    x[:, :3][random.random((len(x), 3)) < 0.15] = -9999
    return x


def islands(x: Vectors, random: Generator) -> Numbers:
    """300 tight clusters, whose sizes follow Zipf's law."""
    shares = 1 / np.arange(1, 301)
    return 0.01 * x + x[random.choice(len(shares), len(x), p=shares / shares.sum())]


def nested_islands(x: Vectors, random: Generator) -> Numbers:
    inner = random.integers(60, size=len(x))
    return 0.02 * x + x[inner] + 50 * x[60 + inner % 4]


def repeats(x: Vectors, random: Generator) -> Numbers:
    """A third of the rows are exact copies of a few popular ones."""
    return x[np.where(random.random(len(x)) < 1 / 3, random.zipf(1.5, len(x)) % len(x), np.arange(len(x)))]


def blanks(x: Vectors, random: Generator) -> Numbers:
    return x * lengths(random.random(len(x)) < 0.7)


def mixed_units(x: Vectors, random: Generator) -> Numbers:
    """Columns span four orders of magnitude, and lie far from zero."""
    units: Vectors = random.permutation(np.logspace(-2, 2, x.shape[1], dtype=np.float32))
    return (x + 100) * units


def drift(x: Vectors, random: Generator) -> Numbers:
    """Rows come in order along a path that is 100 times as long as it is wide."""
    return x + np.outer(np.linspace(0, 100, len(x), dtype=np.float32), random.choice(x))


def flags(x: Vectors, random: Generator) -> Numbers:
    """Rare ones among zeros, so that many distances tie."""
    return random.random(x.shape, np.float32) < 0.04


def gaps(x: Vectors, random: Generator) -> Numbers:
    """Any value may be missing, so there are too many patterns of stand-ins for each to get a cell."""
    return np.where(random.random(x.shape, np.float32) < 0.03, np.float32(-9999), x)


def low_rank(x: Vectors, random: Generator) -> Numbers:
    return x[:, :3] @ random.standard_normal((3, x.shape[1]), np.float32) + 1e-3 * x


def timestamps(x: Vectors, random: Generator) -> Numbers:
    """One column has the seconds of a year."""
    return np.hstack([lengths(random.uniform(1.70e9, 1.73e9, len(x))), x[:, 1:]])


def categories(x: Vectors, random: Generator) -> Numbers:
    """Each 8 columns are one-hot, with uneven shares."""
    choices = (8 * random.random((len(x), x.shape[1] // 8)) ** 2).astype(int)
    hot: Numbers = choices[:, :, None] == np.arange(8)
    return hot.reshape(x.shape)


def sparse_counts(x: Vectors, random: Generator) -> Numbers:
    """Columns follow Zipf's law, and rows have log-normal totals. Many are empty."""
    means = lengths(random.lognormal(1, 1, len(x))) / np.arange(1, x.shape[1] + 1, dtype=np.float32)
    return (means * random.standard_exponential(x.shape, np.float32)).astype(np.int32)


def probabilities(x: Vectors, random: Generator) -> Numbers:
    """A confident classifier's outputs."""
    odds = np.exp(6 * random.standard_normal(x.shape, np.float32))
    return odds / lengths(odds.sum(axis=1))


def specks(x: Vectors, random: Generator) -> Numbers:
    """3,000 tight clusters, which are more than there can be cells."""
    return 0.02 * x + x[random.integers(min(3_000, len(x)), size=len(x))]


MADE_UP: list[tuple[Callable[[Vectors, Generator], Numbers], int]] = [
    (mixed_units, 48),
    (drift, 48),
    (stand_ins, 48),
    (gaps, 48),
    (low_rank, 48),
    (timestamps, 48),
    (categories, 48),
    (probabilities, 48),
    (sparse_counts, 100),
    (specks, 100),
    (flags, 100),
    (heavy_tails, 100),
    (nested_islands, 100),
    (repeats, 100),
    (blanks, 256),
    (islands, 256),
    (wild_values, 256),
]


def dictionary_sets(root: Path) -> dict[str, Numbers]:
    from scipy import sparse

    text = gzip.decompress((root / "usr/share/dictd/gcide.dict.dz").read_bytes()).decode("latin-1")
    paragraphs = [re.findall("[a-z]+", part) for part in text.lower().split("\n\n")]
    common = Counter(word for words in paragraphs for word in words).most_common(60_000)
    ranks = {word: rank for rank, (word, _) in enumerate(common)}
    pairs = np.array([(i, ranks[word]) for i, words in enumerate(paragraphs) for word in words if word in ranks])
    counts = sparse.csr_array((np.ones(len(pairs), np.float32), pairs.T))
    together = (counts.T @ counts[:, :2_000]).log1p()
    axes = np.linalg.eigh((together.T @ together).toarray())[1][:, -100:]
    return {
        "word_counts": counts[:, :256].toarray().clip(0, 255).astype(np.uint8),
        "word_vectors": (together @ axes).astype(np.float16),
    }


def r_sets(root: Path) -> dict[str, Numbers]:
    import rdata

    packages = root / "usr/lib/R/site-library"
    sets = {}
    for name in ("Shuttle", "Satellite"):
        table = rdata.read_rda(packages / f"mlbench/data/{name}.rda", default_encoding="ascii")[name]
        sets[name.lower()] = table.iloc[:, :-1].to_numpy(np.int16)
    start, size = rdata.read_rds(packages / "dslabs/data/Rdata.rdx")["variables"]["movielens"]
    packed = (packages / "dslabs/data/Rdata.rdb").read_bytes()[start : start + size]
    if packed[4:5] == b"Z":
        unpacked = lzma.decompress(packed[5:], lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA2}])
    else:
        unpacked = zlib.decompress(packed[4:])
    ratings = rdata.conversion.convert(rdata.parser.parse_data(unpacked, extension=".rds"), default_encoding="utf8")
    matrix = ratings.pivot(index="userId", columns="movieId", values="rating").fillna(0).to_numpy(np.float32)
    users, weights, films = np.linalg.svd(matrix, full_matrices=False)
    sets["film_factors"] = (films.T * np.sqrt(weights))[:, :48]
    sets["film_factors.queries"] = (users * np.sqrt(weights))[:, :48]
    return sets


def repeated(real: Numbers, count: int, random: Generator) -> Vectors:
    vectors = np.resize(real.astype(np.float32), (count, real.shape[1]))
    more = vectors[len(real) :]
    more *= 1 + REPEAT_NOISE * random.standard_normal(more.shape, np.float32)
    return vectors if real.dtype.kind == "f" else vectors.round()


@functools.cache
def ordinary(count: int, dim: int) -> Vectors:
    return data.clusters(count, dim)


def hold_out(vectors: Numbers, count: int, random: Generator) -> tuple[Numbers, Numbers]:
    """The rows, in their order, and queries from among them."""
    held = random.choice(len(vectors), count, replace=False)
    return np.delete(vectors, held, axis=0), vectors[held]


def all_ties(row_count: int, query_count: int, dim: int) -> tuple[Vectors, Vectors]:
    """The worst case: no two rows are alike, yet all are as far from a query, so no bound rules any out."""
    random = np.random.default_rng(1)
    rows, queries = np.zeros((row_count, dim), np.float32), np.zeros((query_count, dim), np.float32)
    rows[:, : dim // 2] = 2 * random.integers(2, size=(row_count, dim // 2), dtype=np.int8) - 1
    queries[:, dim // 2 :] = random.standard_normal((query_count, dim - dim // 2))
    return rows, queries


def rough_sets(options: argparse.Namespace) -> Iterator[tuple[str, Vectors, Vectors]]:
    if options.worst:
        yield "all_ties", *all_ties(options.rows, options.queries, options.worst)
        return
    for roughen, dim in MADE_UP:
        if re.search(options.only, roughen.__name__):
            random = np.random.default_rng(1)
            vectors = np.asarray(roughen(ordinary(options.rows + options.queries, dim), random), np.float32)
            yield roughen.__name__, *hold_out(vectors, options.queries, random)
    real = np.load(options.real) if options.real else {}
    for name in real:
        if "." not in name and re.search(options.only, name):
            random = np.random.default_rng(1)
            rows = real[name]
            if f"{name}.queries" in real:
                queries = real[f"{name}.queries"]
            else:
                rows, queries = hold_out(rows, min(options.queries, len(rows) // 10), random)
            yield name, repeated(rows, options.rows, random), repeated(queries, options.queries, random)


def is_right(rows: Vectors, queries: Vectors, metric: str, found: Labels) -> bool:
    """Whether each result costs what the true one of its rank does, to within the rounding of float32."""
    wide = queries.astype(np.float64)
    costs = np.empty((len(queries), len(rows)))
    for first in range(0, len(rows), 2_048):
        part = rows[first : first + 2_048].astype(np.float64)
        # By differences, since a large common value would cancel away all the digits of a product's form.
        some = [((part - query) ** 2).sum(axis=1) for query in wide] if metric == "L2" else -wide @ part.T
        costs[:, first : first + len(part)] = some
    for query, cost, labels in zip(wide, costs, found, strict=True):
        both = rows[np.stack([labels, np.argpartition(cost, K - 1)[:K]])].astype(np.float64)
        terms = (both - query) ** 2 if metric == "L2" else -both * query
        ours, true = terms.sum(axis=2)
        if len(set(labels)) < K or np.abs(ours - np.sort(true)).max() > 1e-5 * np.abs(terms).sum(axis=2).max():
            return False
    return True


def race(entrants: list[tuple[Index, Vectors]], size: int, calls: int, options: argparse.Namespace) -> list[float]:
    """Each one's mean milliseconds for calls of `size` queries, with the best of its rounds for each call."""
    clock = time.process_time if options.device == "cpu" else time.perf_counter
    seconds = np.empty((options.repeats, len(entrants), calls))
    found = np.zeros((size, K), np.float32), np.zeros((size, K), np.int64)
    for turn, entrant, call in np.ndindex(seconds.shape):
        index, queries = entrants[entrant]
        start = clock()
        index.search_into(queries[call * size : (call + 1) * size], *found)
        seconds[turn, entrant, call] = clock() - start
    return [1000 * float(mean) for mean in seconds.min(axis=0).mean(axis=1)]


def measure(options: argparse.Namespace) -> bool:
    library = Library(options.library)
    print(f"{options.rows:,} rows, k = {K}; {'processor' if options.device == 'cpu' else 'elapsed'} time")
    print(f"| Set | Width | Metric | {options.queries:,} queries, ms | Ratio | 1 query, ms | Ratio | Answers |")
    all_right = True
    for name, rows, queries in rough_sets(options):
        dim = rows.shape[1]
        usual = ordinary(options.rows + options.queries, dim)
        for metric in options.metrics:
            make = functools.partial(Index, library, dim, "Flat", metric, options.device == "gpu")
            with make() as rough, make() as plain:
                rough.fill(rows)
                plain.fill(usual[: options.rows])
                entrants = [(rough, queries), (plain, usual[options.rows :])]
                cells = [name, str(dim), metric]
                for size, calls in ((len(queries), 1), (1, min(SINGLES, len(queries)))):
                    ours, theirs = race(entrants, size, calls, options)
                    cells += [f"{ours:.3g}", f"{ours / theirs:.2f}"]
                found = rough.search(queries, K)[:CHECKED]
                found[0] = rough.search(queries[:1], K)[0]
                right = is_right(rows, queries[:CHECKED], metric, found)
            all_right &= right
            print("|", " | ".join(cells), "|", "right" if right else "WRONG", "|", flush=True)
    return all_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path, nargs="?", help="the path of libnearside.so")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--queries", type=int, default=1_000)
    parser.add_argument("--metrics", nargs="+", choices=["L2", "IP"], default=["L2", "IP"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="a pattern for the names of the sets")
    parser.add_argument("--worst", type=int, metavar="WIDTH", help="time only the worst case, at this width")
    parser.add_argument("--real", type=Path, help="a file that --save wrote")
    parser.add_argument("--save", type=Path, help="a .npz file to write the real sets to")
    parser.add_argument("--root", type=Path, default=Path("/"), help="where the Debian packages are unpacked")
    options = parser.parse_args()
    if not options.library and not options.save:
        parser.error("give a library, or --save")
    if options.save:
        sets: dict[str, Any] = r_sets(options.root) | dictionary_sets(options.root)
        np.savez_compressed(options.save, **sets)
    if options.library and not measure(options):
        sys.exit("Some answers are wrong.")


if __name__ == "__main__":
    main()
