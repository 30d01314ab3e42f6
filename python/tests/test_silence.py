"""What would otherwise go unnoticed: a setting that does nothing, and rows that are left out."""

import copy
import pickle

import numpy as np
import pytest
import warpnear
from warpnear import CagraIndex, Filter, IvfIndex, Quantizer

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def spoiled(data):
    rows = data[0][:1_500].copy()
    rows[[0, 700, 1_499], [0, 5, 15]] = np.nan, np.inf, -np.inf
    return rows


@pytest.mark.parametrize("name", ["nprobe", "n_probes", "efSearch", "hnsw", "width", "Probes"])
@pytest.mark.parametrize(("kind", "ours"), [(IvfIndex, "probes"), (CagraIndex, "width")])
def test_another_name_for_the_effort_is_refused_with_ours(data, kind, ours, name):
    index = kind.build(data[1])
    with pytest.raises(AttributeError, match=f"`{name}`; .*`{ours}`"):
        setattr(index, name, 64)
    with pytest.raises(AttributeError, match=f"`{name}`; .*`{ours}`"):
        getattr(index, name).efSearch = 64


def test_no_public_class_takes_an_unknown_attribute(data):
    rows = data[1]
    index = IvfIndex.build(rows)
    tuning = index.tune(rows, rows, 0.9)
    objects = [index, CagraIndex.build(rows), Filter.allow([1]), Quantizer.train(rows, "sq8")]
    objects += [index.search(rows, 1), index.range_search(rows, 1), warpnear.kmeans(rows, 2), index.add(rows)]
    objects += [tuning, tuning.best, warpnear.FlatIndex.build(rows), warpnear.devices()[0]]
    collection = warpnear.Collection(rows.shape[1])
    collection.upsert(["a"], rows[:1])
    objects += [collection, collection.search(rows, 1), *collection.get(["a"])]
    classes = {value for name in warpnear.__all__ if isinstance(value := getattr(warpnear, name), type)}
    assert set(map(type, objects)) == classes - {warpnear.Index}
    for value in objects:
        for name in ["colour", "metric"]:
            with pytest.raises(AttributeError):
                setattr(value, name, "ip")
        assert not hasattr(value, "colour")
    with pytest.raises(AttributeError, match="you can set `probes`"):
        index.probs = 64


def test_a_subclass_has_attributes_of_its_own(data):
    class Labelled(IvfIndex):
        pass

    index = Labelled.build(data[1])
    index.label = "shoes"
    assert copy.copy(index).label == "shoes"
    with pytest.raises(AttributeError, match="probes"):
        index.nprobe = 64


def test_a_pickle_keeps_attributes_that_cannot_be_set(data):
    index = IvfIndex.build(data[1])
    vars(index).update(label="shoes", nprobe=64)
    loaded = pickle.loads(pickle.dumps(index))
    assert (loaded.label, loaded.nprobe, len(loaded)) == ("shoes", 64, 40)


@pytest.mark.parametrize("element", ["f4", "f2", "f8"])
@pytest.mark.parametrize(
    ("make", "rows"), [(IvfIndex.build, 1_497), (CagraIndex.build, 1_497), (IvfIndex.train, 0)]
)
def test_making_an_index_counts_the_rows_that_it_leaves_out(spoiled, make, rows, element):
    with pytest.warns(RuntimeWarning, match="^3 of 1500 rows hold a NaN or an infinity") as caught:
        assert len(make(spoiled.astype(element))) == rows
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.parametrize("kind", [IvfIndex, CagraIndex])
def test_a_search_counts_the_queries_that_are_not_finite(data, spoiled, kind, k):
    index = kind.build(data[1])
    with pytest.warns(RuntimeWarning, match="^2 of 1499 queries") as caught:
        ids = index.search(spoiled[1:], k).ids
    assert [warning.filename for warning in caught] == [__file__]
    assert np.flatnonzero(ids[:, 0] == -1).tolist() == [699, 1_498]


def test_a_range_search_and_tuning_count_them_too(data, spoiled):
    index = IvfIndex.build(data[0][:1_500])
    for call in [
        lambda: index.range_search(spoiled[:9], 1),
        lambda: index.tune(data[0][:1_500], spoiled[:9], 0.9),
    ]:
        with pytest.warns(RuntimeWarning, match="^1 of 9 queries"):
            call()


@pytest.mark.parametrize("kind", [IvfIndex, CagraIndex])
def test_nothing_else_warns(data, spoiled, kind):
    index = kind.build(data[1])
    assert index.add(spoiled).skipped == [0, 700, 1_499]
    assert (index.search(data[1], 2, filter=Filter.allow([])).ids == -1).all()


@pytest.mark.parametrize("element", ["float32", "float16", "bfloat16"])
def test_rows_on_a_card_are_counted(card, data, spoiled, element):
    torch = pytest.importorskip("torch")
    rows = torch.from_numpy(spoiled).to("cuda", getattr(torch, element))
    rows[1], rows[2] = 0, 60_000
    with pytest.warns(RuntimeWarning, match="^3 of 1500 rows"):
        IvfIndex.train(rows)
    index = IvfIndex.build(rows[3:700])
    for k in [1, 5]:
        with pytest.warns(RuntimeWarning, match="^2 of 1499 queries"):
            index.search(rows[1:], k)
