"""Searches that name a recall, originals, and growth."""

import pickle

import numpy as np
import pytest
from reference import assert_same, nearest, recall
from warpnear import CagraIndex, FlatIndex, IvfIndex


@pytest.fixture(scope="module")
def noise():
    vectors = np.random.default_rng(1).normal(size=(6_500, 24)).astype("f4")
    return vectors[500:], vectors[:500], nearest(vectors[500:], vectors[:500], 10)[0]


@pytest.mark.parametrize("kind", [FlatIndex, IvfIndex, CagraIndex])
def test_a_search_gets_the_recall_that_it_names(noise, kind):
    base, queries, truth = noise
    index = kind.build(base)
    for named, least in [(0.8, 0.78), (None, 0.93), (0.99, 0.97), (1, 0.9999)]:
        assert recall(index.search(queries, 10, recall=named).ids, truth) >= least
    assert (index.effort_for(10, 0.8) is None) == (kind is FlatIndex)
    radius = float(np.median(nearest(base, queries, 10)[1]))
    within = FlatIndex.build(base).range_search(queries, radius).ids
    assert len(index.range_search(queries, radius, recall=0.99).ids) >= 0.97 * len(within)
    with pytest.raises(ValueError, match="such as 0.95"):
        index.search(queries, 10, recall=95)


@pytest.mark.parametrize("place", ["host", "device"])
def test_originals_refine_and_tune_under_any_ids(noise, place):
    base, queries, truth = noise
    ids = 2**40 + 3 * np.arange(len(base))
    index = IvfIndex.build(base[::-1], ids, codec="pq4x4", originals=place)
    index.upsert(base, ids)
    tunings = [index.tune(queries[:250], 0.95), index.tune(queries[:250], recall=0.95)]
    assert all(tuning.reached for tuning in tunings)
    copy = pickle.loads(pickle.dumps(index))
    assert copy.originals == place
    assert_same(copy.search(queries, 10), index.search(queries, 10))
    assert recall(copy.search(queries[250:], 10, recall=0.98).ids, ids[truth[250:]]) >= 0.96
    np.testing.assert_array_equal(copy.reconstruct(ids), base)


def test_mistaken_options_are_named(noise):
    base, queries, _ = noise
    with pytest.raises(ValueError, match="host or device"):
        IvfIndex.build(base, codec="sq8", originals="disk")
    with pytest.raises(ValueError, match="both a recall and probes"):
        IvfIndex.build(base).search(queries, 1, recall=0.9, probes=3)
    with pytest.raises(TypeError, match="queries and a recall"):
        IvfIndex.build(base).tune(base, queries)


@pytest.mark.parametrize("options", [{}, {"codec": "pq6", "originals": "host"}])
def test_an_index_grows_from_no_rows(noise, options):
    base, queries, truth = noise
    index = IvfIndex.build(np.empty((0, 24)), **options)
    for rows in np.array_split(base, 40):
        index.add(rows)
    # A card trains so few rows again only once they have tripled.
    assert index.lists >= (60 if index.device == "cpu" else 44)
    assert recall(index.search(queries, 10).ids, truth) >= 0.93
