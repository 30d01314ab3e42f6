"""Rows of packed bits."""

import pickle

import numpy as np
import pytest
import warpnear
from reference import assert_same


@pytest.fixture(scope="module")
def codes():
    """Base rows and queries of 72 bits, and the distance of each pair."""
    random = np.random.default_rng(0)
    bits = random.normal(size=(3_030, 8)) @ random.normal(size=(8, 72)) > 0
    packed = np.packbits(bits, axis=1)
    return packed[:3_000], packed[3_000:], (bits[3_000:, None] != bits[None, :3_000]).sum(axis=2)


def nearest(distances, k):
    ids = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return ids, np.take_along_axis(distances, ids, axis=1)


def test_the_functions_are_exact(codes):
    base, queries, distances = codes
    assert_same(warpnear.search(base, queries, 7, metric="hamming"), nearest(distances, 7))
    candidates = np.tile(np.arange(50), (len(queries), 1))
    found = warpnear.refine(base, queries, candidates, 7, metric="hamming")
    assert_same(found, nearest(distances[:, :50], 7))
    within = warpnear.range_search(base, queries, 9, metric="hamming")
    assert np.diff(within.offsets).tolist() == (distances <= 9).sum(axis=1).tolist()
    graph = warpnear.knn_graph(base[:200], 3, metric="hamming")
    assert (graph.distances == np.unpackbits(base[:200, None] ^ base[graph.ids], axis=2).sum(axis=2)).all()


@pytest.mark.parametrize("kind", [warpnear.FlatIndex, warpnear.CagraIndex])
def test_an_index_takes_bits_and_nothing_else(codes, kind, tmp_path):
    base, queries, distances = codes
    index = kind.build(base[:0], metric="hamming")
    index.add(base)
    index = pickle.loads(pickle.dumps(index))
    found = index.search(queries, 7)
    assert index.metric == "hamming"
    assert (found.distances == np.take_along_axis(distances, found.ids, axis=1)).all()
    assert (found.distances <= nearest(distances, 7)[1][:, -1:]).mean() >= 0.95
    with pytest.raises(ValueError, match="queries are f32; pack them into u8"):
        index.search(queries.astype("f4"), 1)
    with pytest.raises(ValueError, match="rows are f32; pack them into u8"):
        kind.build(np.unpackbits(base, axis=1).astype(bool), metric="hamming")
    with pytest.raises(ValueError, match="own format"):
        index.export_faiss(tmp_path / "bits.faiss")


def test_ivf_names_the_indexes_that_take_bits(codes):
    with pytest.raises(ValueError, match="flat or a cagra index"):
        warpnear.IvfIndex.build(codes[0], metric="hamming")


def test_a_collection_finds_a_row_by_its_stored_vector():
    collection = warpnear.Collection(8, metric="hamming")
    collection.upsert(["a", "b"], np.array([[37] * 8, [200] * 8], np.uint8))
    assert collection.search(collection.get(["b"])[0].vector, 1).keys == ["b"]
