"""Times document search on a GPU, on real token embeddings, beside a plain MaxSim in PyTorch.

Needs the nearside package, and `pip install torch transformers`. The passages are the lines of a text file, which may
be packed by xz. Each is cut to 32 tokens, and the queries are passages of that length that are not stored.
"""

import argparse
import functools
import lzma
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from faiss_abi import recall
from transformers import AutoModel, AutoTokenizer

import nearside

K = 10
TOKENS = 32
EMBEDDED_AT_ONCE = 8_192
ADDED_AT_ONCE = 1_000_000
RECALLS = (0.9, 0.95, 0.99)


@dataclass
class Corpus:
    rows: torch.Tensor  # Of unit length, on the GPU.
    ids: torch.Tensor  # The number of each row's passage, from 0.
    queries: torch.Tensor  # (n, TOKENS, dim)


def embed(path: Path, model_name: str, rows: int, queries: int) -> Corpus:
    text = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
    lines = [line for line in text.decode().split("\n") if line]
    np.random.default_rng(0).shuffle(lines)
    tokenizer = AutoTokenizer.from_pretrained(model_name).backend_tokenizer
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    model = AutoModel.from_pretrained(model_name).half().cuda().eval().requires_grad_(False)
    asked: list[torch.Tensor] = []
    stored: list[torch.Tensor] = []
    lengths: list[torch.Tensor] = []
    for first in range(0, len(lines), EMBEDDED_AT_ONCE):
        encoded = tokenizer.encode_batch(lines[first : first + EMBEDDED_AT_ONCE])
        tokens = torch.from_numpy(np.array([each.ids for each in encoded])).cuda()
        real = tokens != tokenizer.padding["pad_id"]
        states = torch.nn.functional.normalize(model(tokens, attention_mask=real).last_hidden_state.float(), dim=2)
        full = real.all(1)
        asks = full & (full.cumsum(0) <= queries - sum(map(len, asked)))
        asked.append(states[asks])
        stored.append(states[~asks][real[~asks]])
        lengths.append(real[~asks].sum(1))
        if sum(map(len, stored)) >= rows and sum(map(len, asked)) == queries:
            break
    if sum(map(len, asked)) < queries:
        raise SystemExit(f"{path} has too few passages of {TOKENS} tokens for {queries} queries")
    ids = torch.repeat_interleave(torch.cat(lengths))
    return Corpus(torch.cat(stored)[:rows], ids[:rows], torch.cat(asked))


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The median, after one run to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def show(name: str, value: object) -> None:
    print(f"{name:<64} {value}", flush=True)


def show_rate(name: str, queries: int, work: Callable[[], object], repeats: int = 3) -> None:
    show(name, f"{queries / seconds(work, repeats):,.0f} queries/s")


def build(corpus: Corpus, description: str) -> Any:
    index = nearside.Index(corpus.rows.shape[1], description, metric="inner_product", device=0)
    if not index.is_trained:
        index.train(corpus.rows[torch.randperm(len(corpus.rows), device="cuda")[:2_000_000]])
    index.reserve(len(corpus.rows))
    for rows, ids in zip(corpus.rows.split(ADDED_AT_ONCE), corpus.ids.split(ADDED_AT_ONCE), strict=True):
        index.add(rows, ids)
    return index


def time_pytorch(corpus: Corpus, truth: Any) -> None:
    """Documents padded to one length with their last row, a matrix product, a maximum and a sum."""
    lengths = corpus.ids.bincount()
    places = (
        torch.minimum(torch.arange(TOKENS, device="cuda"), lengths[:, None] - 1)
        + (lengths.cumsum(0) - lengths)[:, None]
    )
    for dtype in torch.float32, torch.float16:
        parts = [corpus.rows[some].to(dtype) for some in places.split(32_768)]

        def search(queries: torch.Tensor, parts: list[torch.Tensor] = parts) -> Any:
            vectors = queries.flatten(0, 1).to(parts[0].dtype).T
            scores = [
                (part @ vectors).amax(1).view(len(part), -1, TOKENS).sum(2, dtype=torch.float32) for part in parts
            ]
            return torch.cat(scores).topk(K, dim=0).indices.T.cpu().numpy()

        show_rate(f"PyTorch {dtype}, one at a time", 1, functools.partial(search, corpus.queries[:1]))
        show_rate(f"PyTorch {dtype}, batches of 16", 16, functools.partial(search, corpus.queries[:16]))
        show(f"PyTorch {dtype}, agreement with exact search", recall(search(corpus.queries[:16]), truth[:16]))
        del parts, search


def time_one_vector(index: Any, queries: Any) -> None:
    vectors = np.ascontiguousarray(queries[:, 1:11].reshape(-1, queries.shape[2]))
    for some, repeats in (vectors[:1], 50), (vectors, 9):
        ordinary, documents = (
            seconds(functools.partial(call, some, K), repeats) for call in (index.search, index.search_documents)
        )
        show(
            f"{len(some)} of one vector, against an ordinary search", f"{documents * 1e3:.2f} / {ordinary * 1e3:.2f} ms"
        )


def time_exact(corpus: Corpus, queries: Any) -> Any:
    """Returns the true documents."""
    index = build(corpus, "IDMap,Flat")
    start = time.perf_counter()
    index.search_documents(queries[:1], K)
    show("Exact, the first search", f"{time.perf_counter() - start:.3f} s")
    some = [queries[i : i + 1] for i in range(min(len(queries), 200))]
    show_rate("Exact, one at a time", len(some), lambda: [index.search_documents(one, K) for one in some])
    show_rate("Exact, in batches", len(queries), lambda: index.search_documents(queries, K))
    with ThreadPoolExecutor(64) as pool:
        show_rate(
            "Exact, 64 threads",
            4 * len(some),
            lambda: list(pool.map(lambda one: index.search_documents(one, K), 4 * some)),
        )
    before = index.resources.statistics().survivors
    truth = index.search_documents(queries, K)[1]
    show("Exact, rows scored for each query", (index.resources.statistics().survivors - before) // len(queries))
    candidates = np.random.default_rng(0).integers(0, int(corpus.ids[-1]), (len(queries), 1_000))
    show_rate(
        "Re-ranking 1,000 candidates", len(queries), lambda: index.search_documents(queries, K, candidates=candidates)
    )
    time_one_vector(index, queries)

    def change_and_search() -> None:
        index.upsert_documents(queries[-1], np.zeros(TOKENS, np.int64))
        index.search_documents(queries[:1], K)

    show("Exact, an upsert and a search", f"{seconds(change_and_search, 9) * 1e3:.2f} ms")
    return truth


def time_approximate(corpus: Corpus, description: str, queries: Any, truth: Any) -> None:
    def held() -> int:
        memory = nearside.Resources.default().statistics().device.live_by_purpose
        return int(memory["rows"] + memory["ids"])

    before = held()
    index = build(corpus, description)
    index.trim()
    rates = dict.fromkeys(RECALLS, 0.0)
    for nprobe in 1, 2, 4, 8, 16:
        for factor in None, 1, 4, 16:
            search = functools.partial(index.search_documents, queries, K, nprobe=nprobe, k_factor=factor)
            reached, rate = recall(search()[1], truth), len(queries) / seconds(search, 1)
            show(f"{description} nprobe={nprobe} k_factor={factor}", f"recall {reached:.3f}, {rate:,.0f} queries/s")
            rates |= {goal: rate for goal in RECALLS if reached >= goal and rate > rates[goal]}
        if rates[max(RECALLS)] > 0:
            break
    show(f"{description}, bytes a token", f"{(held() - before) / len(corpus.rows):.1f}")
    for goal, rate in rates.items():
        show(f"{description} at a recall of {goal}", f"{rate:,.0f} queries/s" if rate else "not reached")
    index.set_nprobe(16)
    time_one_vector(index, queries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("passages", type=Path)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub's name, or a folder")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--queries", type=int, default=1_000)
    parser.add_argument(
        "--indexes", nargs="*", default=["RR,IVF16384,RaBitQ4", "IVF16384,SQ8"], help="approximate ones"
    )
    arguments = parser.parse_args()
    corpus = embed(arguments.passages, arguments.model, arguments.rows, arguments.queries)
    torch.cuda.empty_cache()
    queries = corpus.queries.cpu().numpy()
    show(torch.cuda.get_device_name(), f"{tuple(corpus.rows.shape)} in {int(corpus.ids[-1]) + 1} documents")
    truth = time_exact(corpus, queries)
    for description in arguments.indexes:
        time_approximate(corpus, description, queries, truth)
    time_pytorch(corpus, truth)


if __name__ == "__main__":
    main()
