"""The functions that need no index."""

import pickle

import numpy as np
import pytest
import warpnear
from reference import assert_same, distances, nearest
from warpnear import Filter


@pytest.mark.parametrize("metric", ["l2", "euclidean", "ip", "cosine", "l1"])
def test_search_is_exact(data, metric):
    found = warpnear.search(*data, 5, metric=metric)
    assert (found.ids.dtype, found.distances.dtype) == (np.int64, np.float32)
    assert_same(found, nearest(*data, 5, metric))


def test_short_results_are_padded_and_nothing_is_fine():
    base = [[0, 0], [np.nan, 1], [3, 4]]
    assert_same(warpnear.search(base, [[0, 0]], 3), ([[0, 2, -1]], [[0, 25, np.inf]]))
    assert warpnear.search(base, np.empty((0, 2)), 3).ids.shape == (0, 3)
    assert warpnear.search(np.empty((0, 2)), base, 1).ids.tolist() == [[-1]] * 3


def test_a_filter_takes_any_collection_of_ids(data):
    base, queries = data
    ids, found = nearest(base[::7], queries, 4)
    allowed = range(0, len(base), 7)
    for given in [allowed, set(allowed), iter(allowed), np.array(allowed, "u2")]:
        assert_same(warpnear.search(base, queries, 4, filter=Filter.allow(given)), (ids * 7, found))
    denying = pickle.loads(pickle.dumps(Filter.deny(set(range(len(base))) - set(allowed))))
    assert_same(warpnear.search(base, queries, 4, filter=denying), (ids * 7, found))
    assert 7 in denying and 8 not in denying and 7 not in Filter.allow([])


def test_range_search_finds_all_within_the_radius(data):
    offsets, ids, found = warpnear.range_search(*data, 15.0)
    for query, row in enumerate(distances(*data)):
        own, inside = slice(offsets[query], offsets[query + 1]), np.argsort(row)[: (row <= 15).sum()]
        assert_same((ids[own], found[own]), (inside, row[inside]))
    assert len(ids) > 40


def test_refine_ranks_candidates(data):
    ids, found = nearest(*data, 9, "l1")
    assert_same(warpnear.refine(*data, ids[:, ::-1].astype("i4"), 3, metric="l1"), (ids[:, :3], found[:, :3]))


def test_a_graph_has_each_rows_neighbours(data):
    rows = data[0][:500]
    ids, found = nearest(rows, rows, 7)
    assert_same(warpnear.knn_graph(rows, 7, include_self=True), (ids, found))
    assert_same(warpnear.knn_graph(rows, 6), (ids[:, 1:], found[:, 1:]))


def test_kmeans_labels_each_row_with_its_centroid(data):
    centroids, labels = warpnear.kmeans(np.vstack([data[0], np.full((1, 16), np.nan)]), 20)
    np.testing.assert_array_equal(labels, [*nearest(centroids, data[0], 1)[0].ravel(), -1])
    assert len(set(labels)) == 21


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_kmeans_goes_on_from_given_centroids_and_gives_its_objective(data, offset):
    rows = data[0].astype(float)
    expected = rows[:6]
    for _ in range(3):
        labels = nearest(expected, rows, 1)[0].ravel()
        expected = np.array([rows[labels == cluster].mean(0) for cluster in range(6)])
    clusters = warpnear.kmeans(rows + offset, 6, init=rows[:6] + offset, iterations=3)
    np.testing.assert_allclose(clusters.centroids - offset, expected, atol=1e-4)
    assert clusters.objective == pytest.approx(nearest(expected, rows, 1)[1].sum(), rel=1e-5)
    assert pickle.loads(pickle.dumps(clusters)).objective == clusters.objective
    with pytest.raises(ValueError, match="5 starting centroids for 6"):
        warpnear.kmeans(rows, 6, init=rows[:5])


@pytest.mark.parametrize(("codec", "size", "error"), [("sq8", 16, 0.02), ("rpq8x6", 6, 0.4)])
def test_a_quantizer_encodes_decodes_and_pickles(data, codec, size, error):
    quantizer = warpnear.Quantizer.train(data[0], codec)
    codes = quantizer.encode(data[1])
    assert (codes.shape, codes.dtype) == ((40, size), np.uint8)
    copy = pickle.loads(pickle.dumps(quantizer))
    np.testing.assert_array_equal(copy.encode(data[1]), codes)
    assert np.abs(copy.decode(codes) - data[1]).mean() < error


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda rows: warpnear.search(rows[0], rows, 1), ValueError, r"vectors have the shape \(3,\)"),
        (lambda rows: warpnear.search(rows, rows[:, :2], 1), ValueError, "2 dimensions, but 3"),
        (lambda rows: warpnear.search(rows[:, :0], rows[:, :0], 1), ValueError, "dimension is 0"),
        (lambda rows: warpnear.search(rows * 1j, rows, 1), TypeError, "complex"),
        (lambda rows: warpnear.search([["1"]], rows, 1), TypeError, "real numbers"),
        (lambda rows: warpnear.search(rows, rows, -1), ValueError, "k is -1"),
        (lambda rows: warpnear.search(rows, rows, 1.5), TypeError, "integer"),
        (lambda rows: warpnear.search(rows, rows, 1, metric="l3"), ValueError, "cosine"),
        (lambda rows: warpnear.search(rows, rows, 1, device="cuda:99"), RuntimeError, "CUDA"),
        (lambda rows: warpnear.search(rows, rows, 1, filter=[1]), TypeError, "Filter.allow"),
        (lambda rows: warpnear.refine(rows, rows, [[0], [1], [3]], 1), IndexError, "candidate 3 of query 2"),
        (lambda rows: warpnear.kmeans(rows, 4), ValueError, "4 clusters from 3"),
        (lambda rows: warpnear.kmeans(rows, 2, seed=-1), ValueError, "seed is -1"),
        (lambda rows: warpnear.IvfIndex.build(rows).search(rows, 1, probes=-2), ValueError, "probes is -2"),
        (lambda rows: Filter.allow(rows[0] > 0), TypeError, "mask"),
        (lambda rows: Filter.allow([1.5]), TypeError, "integers"),
        (lambda rows: Filter.allow([2**63]), ValueError, "int64"),
    ],
)
def test_bad_input_raises_an_ordinary_exception(call, error, message):
    with pytest.raises(error, match=message):
        call(np.eye(3))
