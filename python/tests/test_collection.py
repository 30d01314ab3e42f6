"""Collections, and a filter for each query."""

import operator
import os
import pickle
import threading

import numpy as np
import pytest
import warpnear
from warpnear import Collection, Filter

YEARS = [2018, 2019.5, None, 2021, 2022, 2020]
TAGS = [["a", "b"], [], "a", ["c", 1], None, [True]]


@pytest.fixture
def small():
    collection = Collection(1)
    attributes = {"year": YEARS, "tags": TAGS, "$price": np.arange(6)}
    collection.upsert(list("uvwxyz"), np.arange(6.0)[:, None], attributes, [b"\0", None, *[b"p"] * 4])
    return collection


def nearest(base, query, allowed, k):
    distances = ((base[allowed].astype("f8") - query) ** 2).sum(1)
    return allowed[np.argsort(distances, kind="stable")[:k]].tolist()


@pytest.mark.parametrize(
    ("where", "keys"),
    [
        (None, "uvwxyz"),
        ({}, "uvwxyz"),
        ({"year": 2020.0}, "z"),
        ({"year": np.int64(2021)}, "x"),
        ({"year": "2020"}, ""),
        ({"year": None}, "w"),
        ({"year": {"$ne": None}}, "uvxyz"),
        ({"year": {"$ne": 2018}}, "vwxyz"),
        ({"year": {"$gt": 2018, "$lte": 2021}}, "vxz"),
        ({"year": {"$gte": 2020, "$lt": 2022}, "tags": {"$eq": 1}}, "x"),
        ({"tags": "a"}, "uw"),
        ({"tags": True}, "z"),
        ({"tags": {"$in": {"b", "c"}}}, "ux"),
        ({"tags": {"$nin": np.array(["a", "c"])}}, "vyz"),
        ({"$or": [{"tags": "b"}, {"$and": [{"year": {"$gt": 2020}}, {"tags": None}]}]}, "uy"),
        ({"$or": []}, ""),
        ({"$price": {"$lt": 2}}, "uv"),
        ({"absent": 1}, ""),
    ],
)
def test_a_condition_passes_these_rows(small, where, keys):
    found, distances = small.search([[0.0]], 7, where=where)
    assert found == [[*keys, *[None] * (7 - len(keys))]]
    assert distances.tolist() == [["uvwxyz".index(key) ** 2 for key in keys] + [np.inf] * (7 - len(keys))]
    assert sorted(small.keys(where)) == list(keys)


def test_rows_come_back_as_they_were_given(small, tmp_path):
    key = "名\0\U0001f600 "
    assert small.upsert([key, "u", "v"], [[9], [8], [np.nan]], {key: [key, None, 1]}) == warpnear.AddReport(
        2, 1, [2]
    )
    small.save(tmp_path / "saved")
    for copy in [small, warpnear.load(tmp_path / "saved"), pickle.loads(pickle.dumps(small))]:
        assert (len(copy), key in copy, "名" in copy, 1.5 in copy) == (7, True, False, False)
        rows = copy.get([key, "u", "absent", "v", "x"])
        assert [row and (row.key, row.vector.tolist(), row.attributes, row.payload) for row in rows] == [
            (key, [9], {key: key}, None),
            ("u", [8], {}, None),
            None,
            ("v", [1], {"year": 2019.5, "tags": [], "$price": 1}, None),
            ("x", [3], {"year": 2021, "tags": ["c", 1], "$price": 3}, b"p"),
        ]
        [[(row, distance)]] = copy.retrieve([[7]], 3, where={key: key})
        assert (row.key, distance) == (key, 4)
        assert copy.remove({"x", "absent"}) == 1 and sorted(copy) == [*"uvwyz", key]
    with pytest.raises(ValueError, match="Collection"):
        warpnear.FlatIndex.load(tmp_path / "saved")


def nested(depth):
    return {"year": 2018} if depth == 0 else {"$or": [nested(depth - 1), {"tags": "c"}], "$price": {"$lt": 9}}


def doubled(times):
    return {"year": 1} if times == 0 else {"$and": [doubled(times - 1)] * 2}


ROW = [[1.0]]


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda c: c.upsert(["a"], [[1.0, 2.0]]), ValueError, "2 dimensions"),
        (lambda c: c.upsert([1], ROW), ValueError, "key 1 is of type integer"),
        (lambda c: c.upsert([1.0], ROW), TypeError, "key is a float"),
        (lambda c: c.upsert([True], ROW), TypeError, "key is a bool"),
        (lambda c: c.upsert([2**63], ROW), ValueError, "64 bits"),
        (lambda c: c.upsert(["\ud800"], ROW), ValueError, "surrogate"),
        (lambda c: c.upsert("a", ROW), TypeError, "single str"),
        (lambda c: c.upsert({"a"}, ROW), TypeError, "order of the rows"),
        (lambda c: c.upsert(["a", "b"], ROW), ValueError, "2 keys for 1 rows"),
        (
            lambda c: c.upsert(["u"], ROW, {"year": [1, 2]}),
            ValueError,
            "2 values of the attribute 'year' for 1",
        ),
        (lambda c: c.upsert(["u"], ROW, {"tenant": "a"}), TypeError, "single str"),
        (lambda c: c.upsert(["u"], ROW, [{"tenant": "a"}]), TypeError, "map each name"),
        (lambda c: c.upsert(["u"], ROW, {1: [1]}), TypeError, "use a string"),
        (lambda c: c.upsert(["u"], ROW, {"x": [{"a": 1}]}), TypeError, "holds a dict"),
        (lambda c: c.upsert(["u"], ROW, {"x": [[[1]]]}), TypeError, "holds a list"),
        (lambda c: c.upsert(["u"], ROW, {"x": [np.nan]}), ValueError, "holds NaN"),
        (lambda c: c.upsert(["u"], ROW, payloads=["text"]), TypeError, "as bytes"),
        (lambda c: c.remove("u"), TypeError, "single str"),
        (lambda c: c.remove(["u", 3]), ValueError, "key 3"),
        (lambda c: c.search(ROW, 1, where={"year": {"$like": 1}}), ValueError, r'unknown operator "\$like"'),
        (lambda c: c.search(ROW, 1, where={"$not": {"year": 1}}), ValueError, r'unknown operator "\$not"'),
        (lambda c: c.search(ROW, 1, where={"$or": {"year": 1}}), ValueError, "a list of conditions"),
        (lambda c: c.search(ROW, 1, where={"$or": [None]}), TypeError, "is a NoneType"),
        (lambda c: c.search(ROW, 1, where={"year": {}}), ValueError, "is empty"),
        (lambda c: c.search(ROW, 1, where={"tags": ["a"]}), TypeError, r"several to \$in"),
        (lambda c: c.search(ROW, 1, where={"tags": {"$in": "ab"}}), TypeError, "give it a list"),
        (lambda c: c.search(ROW, 1, where="year > 1"), TypeError, "condition is a str"),
        (lambda c: c.search(ROW, 1, where=[]), ValueError, "0 conditions for 1 queries"),
        (lambda c: c.search(ROW, 1, where=nested(33)), ValueError, "more than 32 deep"),
        (lambda c: c.search(ROW, 1, where=doubled(30)), ValueError, "65536 parts"),
        (lambda c: Collection(4, recall=0), ValueError, "recall is 0"),
        (lambda c: Collection(4, memory_limit=99).upsert([1], [[1] * 4]), ValueError, "memory limit"),
    ],
)
def test_bad_input_is_a_clear_error_that_changes_nothing(small, call, kind, message):
    before = pickle.dumps(small)
    with pytest.raises(kind, match=message):
        call(small)
    assert pickle.dumps(small) == before


def test_unusual_searches(small):
    assert small.search(ROW, 2, where=nested(32)).keys == [["u", "x"]]
    with pytest.warns(RuntimeWarning, match="1 of 2 queries"):
        assert small.search([[np.nan], [0]], 1).keys == [[None], ["u"]]
    assert small.search(np.empty((0, 1)), 3).distances.shape == (0, 3)
    assert small.search(ROW, 0).keys == [[]]
    keys, distances = small.search([0.0], 2)
    assert (keys, distances.tolist()) == (["u", "v"], [0, 1])


def test_each_query_has_its_own_tenant_in_a_graph():
    random = np.random.default_rng(0)
    base, queries = random.normal(size=(9_000, 8)).astype("f4"), random.normal(size=(60, 8))
    tenants = np.log2(random.integers(1, 512, len(base))).astype(int)
    collection = Collection(8, device="cpu")
    for some in np.array_split(np.arange(len(base)), 9):
        collection.upsert(some - 1, base[some], {"tenant": tenants[some]})
    assert "index='cagra'" in repr(collection)
    keys, _ = collection.search(queries, 10, where=[{"tenant": turn % 9} for turn in range(60)])
    hits = wanted = 0
    for turn, (query, found) in enumerate(zip(queries, keys, strict=True)):
        truth = nearest(base, query, np.flatnonzero(tenants == turn % 9), 10)
        rows = [key + 1 for key in found if key is not None]
        assert len(rows) == len(truth) and (tenants[rows] == turn % 9).all()
        hits, wanted = hits + len({*rows} & {*truth}), wanted + len(truth)
    assert hits >= 0.93 * wanted


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_rebuild_has_a_whole_collection():
    rows = np.random.default_rng(0).normal(size=(20_000, 16)).astype("f4")
    collection = Collection(16, device="cpu")
    collection.upsert([-1], rows[:1])
    writer = threading.Thread(target=collection.upsert, args=(range(len(rows)), rows))
    writer.start()
    writer.join(0.05)
    if (child := os.fork()) == 0:
        try:
            before = len(collection)
            collection.upsert([-2], rows[:1] + 99)
            is_whole = before in (1, 20_001) and collection.search(rows[:1] + 99, 1).keys == [[-2]]
            os._exit(0 if is_whole else 1)
        finally:
            os._exit(2)
    writer.join()
    assert (os.waitpid(child, 0)[1], len(collection)) == (0, 20_001)


@pytest.mark.parametrize("kind", [warpnear.FlatIndex, warpnear.IvfIndex, warpnear.CagraIndex])
def test_an_index_takes_a_filter_for_each_query(kind, data):
    base, queries = data
    rows = np.arange(len(base))
    few, even = Filter.allow(rows[::50]), Filter.allow(rows[::2])
    cases = [
        (few, rows[::50]),
        (None, rows),
        (~even, rows[1::2]),
        (even & Filter.deny(rows[:1_000]), rows[1_000::2]),
        (pickle.loads(pickle.dumps(few | Filter.allow([7]))), np.append(rows[::50], 7)),
    ] * 8
    index = kind.build(base)
    ids, _ = index.search(queries, 5, recall=1.0, filter=[filter for filter, _ in cases])
    assert ids.tolist() == [
        nearest(base, query, own, 5) for query, (_, own) in zip(queries, cases, strict=True)
    ]
    with pytest.raises(ValueError, match="1 filters for 40 queries"):
        index.search(queries, 5, filter=[few])
    with pytest.raises(TypeError, match="a filter is a int"):
        index.search(queries, 5, filter=list(range(40)))
    with pytest.raises(TypeError):
        operator.and_(few, {1})
