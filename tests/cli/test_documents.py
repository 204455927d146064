"""What the documents subcommand answers."""

import numpy as np
from samples import QUERIES, VECTORS

IDS = np.arange(len(VECTORS)) % 130


def build(command):
    np.save("documents.npy", IDS)
    command.text("build vectors.npy -o made.index --metric ip --ids documents.npy")


def test_documents_are_ranked_by_their_best_matches(on_device):
    build(on_device)
    np.save("lengths.npy", [2, 0, len(QUERIES) - 2])
    found = on_device.json("documents made.index queries.npy --lengths lengths.npy -k 3")["results"]
    expected = []
    for number, query in (0, QUERIES[:2]), (2, QUERIES[2:]):
        scores = np.array([(query @ VECTORS[IDS == id].T).max(1).sum() for id in range(130)])
        for rank, id in enumerate(np.argsort(-scores, kind="stable")[:3]):
            expected.append({"query": number, "rank": rank + 1, "id": id, "score": scores[id]})
    assert found == expected
    assert on_device.json("documents made.index queries.npy")["queries"] == len(QUERIES)


def test_lengths_must_fit_the_vectors(on_device):
    build(on_device)
    for lengths, words in ([1], "add up to 1"), ([-1, len(QUERIES) + 1], "the length -1"):
        np.save("lengths.npy", lengths)
        assert words in on_device.refusal("documents made.index queries.npy --lengths lengths.npy")
