"""Searches passages by late interaction: a vector for each token, and documents ranked by MaxSim.

Needs `pip install torch transformers`. Give it a text file with a passage on each line, and some questions.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer  # type: ignore[import-not-found]

import nearside

BATCH = 64


class Embedder:
    def __init__(self, name: str) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained(name)
        self.model: Any = AutoModel.from_pretrained(name).eval().requires_grad_(False)

    def __call__(self, texts: list[str]) -> list[NDArray[np.float32]]:
        """For each text, a vector for each of its tokens."""
        batch = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        states = self.model(**batch).last_hidden_state
        return [vectors[real == 1].numpy() for vectors, real in zip(states, batch["attention_mask"], strict=True)]

    def tokens(self, text: str) -> list[str]:
        return list(self.tokenizer(text, truncation=True).tokens())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("passages", type=Path)
    parser.add_argument("questions", nargs="+")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub's name, or a folder")
    arguments = parser.parse_args()
    passages = [line for line in arguments.passages.read_text().splitlines() if line.strip()]
    embed = Embedder(arguments.model)

    index = nearside.Index(embed.model.config.hidden_size, "IDMap,Flat", metric="cosine")
    for first in range(0, len(passages), BATCH):
        documents = embed(passages[first : first + BATCH])
        ids = np.repeat(first + np.arange(len(documents)), [len(vectors) for vectors in documents])
        index.add(np.concatenate(documents), ids)

    scores, found, matches = index.search_documents(embed(arguments.questions), 3, matches=True)
    for number, question in enumerate(arguments.questions):
        print(question)
        for score, passage, rows in zip(scores[number], found[number], matches[number].T, strict=True):
            if passage != -1:
                tokens = embed.tokens(passages[passage])
                print(f"  {score:.2f}  {passages[passage]}\n        matched: {' '.join(tokens[row] for row in rows)}")


if __name__ == "__main__":
    main()
