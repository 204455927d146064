"""The data sets of the benchmarks. Run it to make the sentence embeddings.

Those are the definitions of Princeton's WordNet 3.0 (Debian's wordnet-base), embedded by all-MiniLM-L6-v2 of
sentence-transformers. Making them needs `pip install huggingface_hub onnxruntime "tokenizers<1"`.
"""

import argparse
import gzip
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from faiss_abi import Vectors

WORDNET = Path("/usr/share/wordnet")
MODEL = "Xenova/all-MiniLM-L6-v2"
QUERIES = 10_000
HELP = "gaussian:D for 100,000 rows, synthetic:D for a million, the folder of Fashion-MNIST, or a .npy file"


@dataclass
class Data:
    name: str
    metric: str
    rows: Vectors
    queries: Vectors


def clusters(count: int, dim: int) -> Vectors:
    """Overlapping clusters in 24 dimensions, laid into `dim` with a little noise."""
    random = np.random.default_rng(1)
    centres = random.standard_normal((2_000, 24), np.float32)
    axes = random.standard_normal((24, dim), np.float32) * 12 / np.arange(12, 36, dtype=np.float32)[:, None]
    vectors = np.empty((count, dim), np.float32)

    def fill(part: Vectors, own: np.random.Generator) -> None:
        points = own.choice(centres, len(part)) + 0.8 * own.standard_normal((len(part), 24), np.float32)
        part[:] = np.einsum("ij,jk", points, axes) + 0.3 * own.standard_normal(part.shape, np.float32)

    parts = np.array_split(vectors, vectors.size // 2**20 + 1)
    with ThreadPoolExecutor() as threads:
        list(threads.map(fill, parts, random.spawn(len(parts))))
    return vectors


def load(source: str) -> Data:
    if source.startswith("gaussian:"):
        values = np.random.default_rng(1).standard_normal((100_000 + QUERIES, int(source.split(":")[1])), np.float32)
        return Data(source, "L2", values[QUERIES:], values[:QUERIES])
    if source.startswith("synthetic:"):
        values = clusters(1_000_000 + QUERIES, int(source.split(":")[1]))
        return Data("Synthetic clusters", "L2", values[QUERIES:], values[:QUERIES])
    if source.endswith(".npy"):
        values = np.load(source).astype(np.float32)
        return Data(Path(source).stem, "IP", values[QUERIES:], values[:QUERIES])

    def images(part: str) -> Vectors:
        raw = gzip.decompress((Path(source) / f"{part}-images-idx3-ubyte.gz").read_bytes())
        return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 784).astype(np.float32)

    return Data("Fashion-MNIST", "L2", images("train"), images("t10k"))


def definitions(count: int) -> list[str]:
    lines = (line for path in sorted(WORDNET.glob("data.*")) for line in path.read_text("ascii").splitlines())
    distinct = sorted({line.partition(" | ")[2].partition(";")[0].strip() for line in lines} - {""})
    return [distinct[i] for i in np.random.default_rng(1).permutation(len(distinct))[:count]]


def embed(texts: list[str]) -> Vectors:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    tokens = [list(each.ids[: sum(each.attention_mask)]) for each in tokenizer.encode_batch(texts)]
    lengths = np.array([len(ids) for ids in tokens])
    vectors = np.empty((len(texts), 384), np.float32)
    for length in np.unique(lengths):  # Texts of one length need no padding.
        alike = np.flatnonzero(lengths == length)
        for batch in np.array_split(alike, len(alike) // 64 + 1):
            ids = np.array([tokens[i] for i in batch])
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            vectors[batch] = model.run(None, inputs)[0].mean(axis=1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a .npy file, for 50,000 rows after 10,000 queries")
    np.save(parser.parse_args().output, embed(definitions(50_000 + QUERIES)))
