"""Finds the two points nearest to a query, on a GPU if there is one."""

import numpy as np

import nearside

index = nearside.Index(2, "IDMap2,Flat")
index.add(np.array([[0, 0], [3, 4], [6, 8], [1, 1]], np.float32), ids=np.array([10, 20, 30, 40]))
distances, ids = index.search([[3, 3]], k=2)
for found, distance in zip(ids[0], distances[0], strict=True):
    print(f"id {found} at squared distance {distance:g}")
