"""The codecs rq1 to rq8."""

import pickle

import numpy as np
import pytest
from reference import assert_same, distances, nearest, recall
from warpnear import Filter, IvfIndex, Quantizer, load


@pytest.mark.parametrize("metric", ["l2", "euclidean", "ip", "cosine"])
def test_more_bits_give_closer_estimates(data, metric):
    base, queries = data
    truth, errors = distances(base, queries, metric), []
    for codec in ["rq2", "rq5", "rq8"]:
        index = IvfIndex.build(base, metric=metric, codec=codec, lists=8)
        ids, estimates = index.search(queries, 200, probes=8)
        errors.append(np.abs(estimates - np.take_along_axis(truth, ids, 1)).mean())
    assert errors[0] > 4 * errors[1] > 16 * errors[2]
    assert recall(ids[:, :10], nearest(base, queries, 10, metric)[0]) > 0.97


def test_an_index_with_originals_grows_changes_and_is_saved(data, tmp_path):
    base, queries = data
    index = IvfIndex.build(base[:0], codec="rq1", originals="host")
    for part in np.split(base, [3, 300]):
        index.add(part)
    index.remove(np.arange(1_900, 2_000))
    index.save(tmp_path / "index")
    assert (index.codec, len(index)) == ("rq1", 1_900) and index.lists > 30
    for copy in [index, load(tmp_path / "index"), pickle.loads(pickle.dumps(index))]:
        assert (
            recall(copy.search(queries, 10, recall=0.99).ids, nearest(base[:1_900], queries, 10)[0]) >= 0.97
        )
        found = copy.search(queries, 5, filter=Filter.allow(np.arange(20)))
        assert_same(found, nearest(base[:20], queries, 5))


def test_a_quantizer_keeps_its_rotation_in_its_parameters(data):
    base, _ = data
    quantizer = Quantizer.train(base, "rq6", seed=4)
    codes = quantizer.encode(base)
    assert codes.shape == (2_000, 32) and quantizer.rotation is None
    assert quantizer.parameters.shape == (64,) and set(quantizer.parameters) == {-1, 1}
    assert np.linalg.norm(quantizer.decode(codes) - base) < 0.03 * np.linalg.norm(base)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(quantizer)).encode(base), codes)


def test_what_it_cannot_do_is_named(data):
    with pytest.raises(ValueError, match="rq4 cannot be used with the l1"):
        IvfIndex.build(data[0], codec="rq4", metric="l1")
    with pytest.raises(ValueError, match="from 1 to 8"):
        IvfIndex.build(data[0], codec="rq9")
