"""Plain searches in float64."""

import numpy as np


def distances(base, queries, metric="l2"):
    base, queries = np.asarray(base, float), np.asarray(queries, float)
    if metric == "ip":
        return queries @ base.T
    if metric == "cosine":
        return 1 - queries @ base.T / np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(base, axis=1))
    gaps = (np.abs(base - query) for query in queries)
    sums = np.array([(gap if metric == "l1" else gap**2).sum(1) for gap in gaps])
    return np.sqrt(sums) if metric == "euclidean" else sums


def nearest(base, queries, k, metric="l2"):
    table = distances(base, queries, metric)
    ids = np.argsort(-table if metric == "ip" else table, kind="stable")[:, :k]
    return ids, np.take_along_axis(table, ids, 1)


def assert_same(found, expected):
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-4, atol=1e-5)


def recall(ids, truth):
    return (ids[:, :, None] == truth[:, None, :]).any(1).mean()
