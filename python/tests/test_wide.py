"""Numbers that are wider than float32."""

import pickle

import numpy as np
import pytest
import warpnear
from reference import assert_same, distances, nearest
from sklearn import neighbors
from warpnear.sklearn import KNeighborsTransformer

RANDOM = np.random.default_rng(3)
SECONDS = 1.7e9 + np.arange(20.0)[:, None]
FAR = np.split(RANDOM.normal(size=(330, 4)) + [1.7e9, -4e12, 0, 1e5], [300])
BURSTS = (1.6e9 + RANDOM.integers(10**8, size=(100, 1)) + np.arange(3)).reshape(-1, 1).astype(float)


@pytest.mark.parametrize("metric", ["l2", "euclidean", "l1"])
def test_searches_without_an_index_find_the_neighbours_of_rows_far_from_zero(metric):
    base, queries = FAR
    ids, found = nearest(base, queries, 5, metric)
    assert_same(warpnear.search(base, queries, 5, metric=metric), (ids, found))
    assert_same(warpnear.refine(base, queries, ids[:, ::-1], 2, metric=metric), (ids[:, :2], found[:, :2]))
    assert_same(warpnear.knn_graph(base, 4, metric=metric, include_self=True), nearest(base, base, 4, metric))
    inside = (distances(base, queries, metric) <= 1).sum(1)
    np.testing.assert_array_equal(
        np.diff(warpnear.range_search(base, queries, 1, metric=metric).offsets), inside
    )


@pytest.mark.parametrize(
    ("start", "dtype"),
    [(2 * 10**9, "i4"), (4 * 10**9, "u4"), (17 * 10**17, "i8"), (2**63 + 9, "u8"), (10**15, ">f8")],
)
def test_wide_integers_keep_every_bit(start, dtype):
    rows = np.asfortranarray([[start + step**2, 1] for step in range(20)], dtype)
    assert_same(warpnear.search(rows, rows[7:8], 3, metric="l1"), ([[7, 6, 8]], [[0, 13, 15]]))


def test_queries_of_another_type_are_moved_with_the_rows():
    assert_same(warpnear.search(SECONDS - 7.25, np.float32([[1.7e9]]), 2), ([[7, 8]], [[0.0625, 0.5625]]))


def test_another_librarys_wide_arrays_are_centred_too():
    library = pytest.importorskip("array_api_strict")
    found = warpnear.search(*map(library.asarray, FAR), 3)
    assert_same([np.from_dlpack(array) for array in found], nearest(*FAR, 3))


def test_kmeans_tells_clusters_apart_far_from_zero():
    rows = 1.7e9 + np.repeat([0.0, 30.0], 50)[:, None] + RANDOM.normal(size=(100, 1))
    centroids, labels = warpnear.kmeans(rows, 2)
    np.testing.assert_allclose(centroids[labels[[0, 50]]], rows.reshape(2, 50, 1).mean(1), rtol=0, atol=1e-3)
    assert warpnear.kmeans(rows - 1.7e9, 2).centroids.dtype == np.float32


@pytest.mark.parametrize("rows", [SECONDS, SECONDS.astype(int), SECONDS.tolist(), FAR[0]])
def test_the_transformer_gives_scikit_learns_distances(rows):
    ours, theirs = KNeighborsTransformer(n_neighbors=2), neighbors.KNeighborsTransformer(n_neighbors=2)
    expected = theirs.fit_transform(rows).data
    np.testing.assert_allclose(ours.fit_transform(rows).data, expected, rtol=1e-4)
    np.testing.assert_allclose(ours.transform(rows).data, expected, rtol=1e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda: warpnear.IvfIndex.build(SECONDS),
        lambda: warpnear.CagraIndex.build(FAR[0]),
        lambda: warpnear.IvfIndex.build(np.zeros((5, 1))).add(SECONDS),
        lambda: warpnear.IvfIndex.build(np.zeros((5, 1))).upsert(SECONDS.astype(int), range(20)),
        lambda: warpnear.Quantizer.train(SECONDS, "sq8"),
        lambda: warpnear.search(*FAR, 1, metric="cosine"),
        lambda: warpnear.search(BURSTS, BURSTS[:1], 1),
        lambda: KNeighborsTransformer(n_neighbors=2).fit_transform(BURSTS),
    ],
)
def test_differences_that_cannot_be_kept_are_an_error(call):
    with pytest.raises(ValueError, match=r"float32 loses .* apart, .* convert the array"):
        call()


def test_a_value_past_float32_is_an_error():
    with pytest.raises(ValueError, match="row 1, column 0: 1e300 is too large"):
        warpnear.IvfIndex.build([[0.0], [1e300]])


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1_000, 1), (1e5, 10), (1e-6, 1e-6)])
def test_ordinary_rows_are_indexed(offset, scale):
    rows = offset + scale * RANDOM.normal(size=(500, 8))
    index = warpnear.IvfIndex.build(np.vstack([rows, rows]), lists=1)
    # Queries may be as close to each other as they like.
    queries = rows[7] + scale * 1e-9 * np.arange(20)[:, None]
    assert index.search(queries, 2).ids.tolist() == [[7, 507]] * 20
    assert index.range_search(queries, scale**2 / 100).ids.tolist() == [7, 507] * 20


@pytest.mark.parametrize(("size", "cause"), [(1, "those before them"), (3, "rows 0 and 1")])
def test_rows_that_come_a_few_at_a_time_are_checked_together(size, cause):
    def added_to(holder, rows):
        for first in range(0, len(rows), size):
            own, keys = rows[first : first + size], np.arange(first, first + size)
            holder.upsert(keys, own) if isinstance(holder, warpnear.Collection) else holder.add(own)
        return len(holder)

    near = RANDOM.normal(size=(300, 8))
    for make in (lambda: warpnear.Collection(8), lambda: warpnear.FlatIndex.build(np.zeros((0, 8), "f4"))):
        assert added_to(make(), near) == 300
        with pytest.raises(ValueError, match=f"{cause}.*subtract one offset"):
            added_to(holder := make(), near + 1.7e9)
        assert len(holder) < 2
        holder.remove(np.arange(8))
        assert added_to(holder, near) == 300


@pytest.mark.parametrize("kind", [warpnear.FlatIndex, warpnear.IvfIndex, warpnear.CagraIndex])
def test_added_rows_are_checked_against_those_of_the_build(kind):
    minutes = 1.7e9 + 1 + 60_001.0 * np.arange(300)[:, None]
    index = kind.build(minutes)
    with pytest.raises(ValueError, match="those before them"):
        index.add(minutes + 2)
    for rows in (minutes, minutes + 20_001):
        assert index.add(rows).added == 300


def saved(holder, path, **options):
    holder.save(path)
    return warpnear.load(path, **options)


@pytest.mark.parametrize(
    "reopened",
    [
        saved,
        lambda index, path: saved(index, path, mapped=True),
        lambda index, _: pickle.loads(pickle.dumps(index)),
        lambda index, _: index.to("cpu"),
    ],
)
@pytest.mark.parametrize("kind", [warpnear.FlatIndex, warpnear.IvfIndex, warpnear.CagraIndex])
def test_files_and_copies_remember_the_rows_before(kind, reopened, tmp_path):
    index = reopened(kind.build(SECONDS[1:2]), tmp_path / "a")
    with pytest.raises(ValueError, match="dimension"):
        index.add(np.ones((1, 2)))
    with pytest.raises(ValueError, match="those before them"):
        index.add(SECONDS[2])
    assert index.add(SECONDS[1]).added == 1


def test_a_collections_file_remembers_them_until_one_is_removed(tmp_path):
    path, collection = tmp_path / "a", warpnear.Collection(1)
    collection.upsert(["a", "b"], SECONDS[[1, 1]])
    collection = saved(collection, path)
    with pytest.raises(ValueError, match="those before them"):
        collection.upsert(["c"], SECONDS[2:3])
    collection.remove(["a", "b"])
    assert saved(collection, path).upsert(["c"], SECONDS[2:3]).added == 1
    assert SECONDS[1].tobytes() not in path.read_bytes()


@pytest.mark.parametrize("ids", [None, [77]])
@pytest.mark.parametrize("kind", [warpnear.FlatIndex, warpnear.IvfIndex, warpnear.CagraIndex])
def test_a_row_is_remembered_until_it_goes_itself(kind, ids, tmp_path):
    index, own = kind.build(np.arange(5, dtype="f4")[:, None]), ids or [5]
    index.add(SECONDS[1], ids)
    index.remove([0])
    index.upsert(np.float32([[9]]), [1])
    index = saved(index, tmp_path / "a")
    index.remove([2])
    with pytest.raises(ValueError, match="those before them"):
        index.add(SECONDS[2])
    index.upsert(np.float32([[8]]), own)
    assert SECONDS[1].tobytes() not in pickle.dumps(index)
    assert index.add(SECONDS[2]).added == 1


def test_of_rows_that_share_a_key_only_the_last_is_remembered():
    rows, collection = RANDOM.normal(size=(3, 2)), warpnear.Collection(2)
    collection.upsert(["a", "b", "a"], rows)
    assert [row[0].tobytes() in pickle.dumps(collection) for row in rows] == [False, True, True]
    collection.remove(["b"])
    assert [row[0].tobytes() in pickle.dumps(collection) for row in rows] == [False, False, True]


def exported(index, path):
    index.export_faiss(path)
    return warpnear.load(path).to("cpu")


@pytest.mark.parametrize("reopened", [saved, exported])
@pytest.mark.parametrize("others", [0, 20, 3000])
@pytest.mark.parametrize("kind", [warpnear.FlatIndex, warpnear.IvfIndex, warpnear.CagraIndex])
def test_rows_that_no_sample_has_are_searched_for(kind, others, reopened, tmp_path):
    index = reopened(kind.build(np.vstack([RANDOM.random((others, 1)), SECONDS[1:2]])), tmp_path / "a")
    for change in (lambda: index.add(SECONDS[2]), lambda: index.upsert(SECONDS[2], [-5])):
        with pytest.raises(ValueError, match="those before them"):
            change()
    assert index.upsert(SECONDS[2], [others]).replaced == 1
    assert index.add(SECONDS[2] + 60_000).added == 1


@pytest.mark.parametrize("company", [SECONDS[:7] + 1e6 * np.arange(1, 8)[:, None], RANDOM.random((1000, 1))])
def test_they_are_found_whatever_comes_with_them(company, tmp_path):
    index = exported(warpnear.FlatIndex.build(SECONDS[1:2]), tmp_path / "a")
    with pytest.raises(ValueError, match="those before them"):
        index.add(np.insert(company, 5, SECONDS[2], axis=0))


def test_rows_that_crowd_a_faiss_file_are_not_taken_for_copies(tmp_path):
    steps = 1.7e9 + 128.0 * np.arange(500)[:, None]
    with pytest.raises(ValueError, match="those before them"):
        exported(warpnear.FlatIndex.build(steps), tmp_path / "a").add(steps[250] + 20)


def test_a_faiss_file_is_searched_for_the_rows_of_a_merge(tmp_path):
    first, second = (warpnear.IvfIndex.train(np.float32([[0], [9]]), lists=2) for _ in range(2))
    first.add(SECONDS[1], [1])
    second.add(SECONDS[2], [2])
    first = exported(first, tmp_path / "a")
    for ours, theirs in ((first, second), (second, first)):
        with pytest.raises(ValueError, match="those before them"):
            ours.merge(theirs)


@pytest.mark.parametrize("reopened", [saved, exported])
@pytest.mark.parametrize(
    "rows",
    [
        RANDOM.random((200, 128)) * 1000,
        (RANDOM.random((5000, 3)) * [9e5, 6, 200]).round(2),
        RANDOM.random((5000, 2)) * 1e4 + [5e5, 5e6],
        RANDOM.random((5000, 2)) * 1e4,
    ],
    ids=["long", "houses", "utm", "plane"],
)
def test_copies_of_large_rows_are_taken(rows, reopened, tmp_path):
    warpnear.FlatIndex.build(rows).save(tmp_path / "all")
    for some in [rows[:100], *rows[100:120]]:
        assert not reopened(warpnear.load(tmp_path / "all"), tmp_path / "a").add(some).skipped


@pytest.mark.parametrize("step", [0, 2**20], ids=["in one place", "in many"])
@pytest.mark.parametrize("kind", [warpnear.FlatIndex, warpnear.IvfIndex, warpnear.CagraIndex])
def test_row_after_row_does_not_pass_for_a_copy_in_a_faiss_file(kind, step, tmp_path):
    index = kind.build(1.7e9 + 2**20 * np.arange(100)[:, None])
    with pytest.raises(ValueError, match="those before them"):
        for turn in range(20):
            index = exported(index, tmp_path / "a")
            index.add([[1700000001.5 + turn * (1 + step)]])
    assert len(index) == (102 if step else 101)


@pytest.mark.parametrize("copies", [9, 1000])
def test_rows_may_come_beside_their_own_rounding(copies):
    rows = RANDOM.normal(size=(1000, 32))
    index = warpnear.FlatIndex.build(np.vstack([rows, rows[:copies].astype("f4")]))
    assert index.search(rows[8], 2).ids.tolist() == [8, 1008]


def test_an_upsert_that_changes_nothing_is_taken(tmp_path):
    index = exported(warpnear.FlatIndex.build(SECONDS[[1, 1]]), tmp_path / "a")
    assert index.upsert(SECONDS[1], [0]).replaced == 1


def test_the_rows_of_a_collection_are_searched_for_too():
    collection = warpnear.Collection(1)
    collection.upsert(range(3000), RANDOM.random((3000, 1)))
    collection.upsert([7], SECONDS[1:2].astype("f4"))
    with pytest.raises(ValueError, match="those before them"):
        collection.upsert([8], SECONDS[2:3])
    assert collection.upsert([7], SECONDS[2:3]).replaced == 1


@pytest.mark.parametrize(
    ("count", "dim", "offset", "scale"), [(5, 8, 0, 1), (20, 8, 0, 100), (500, 8, 1e3, 1), (500, 384, 0, 10)]
)
def test_rows_that_rounding_hardly_moves_may_come_again_to_a_faiss_file(count, dim, offset, scale, tmp_path):
    rows = offset + scale * RANDOM.normal(size=(count, dim))
    index = exported(warpnear.FlatIndex.build(np.vstack([rows, rows])), tmp_path / "a")
    assert index.add(rows[0]).added == 1
    assert index.add(rows).added == count


@pytest.mark.parametrize(
    ("count", "dim", "offset", "scale"),
    [(20, 8, 0, 1e5), (500, 8, 1e3, 1), (500, 384, 1e3, 1), (500, 384, 0, 1e3)],
)
def test_large_rows_may_come_again_to_our_own_file(count, dim, offset, scale, tmp_path):
    rows = offset + scale * RANDOM.normal(size=(count, dim))
    index = saved(warpnear.FlatIndex.build(np.vstack([rows, rows])), tmp_path / "a")
    assert index.add(rows[0]).added == 1
    assert index.add(rows).added == count


def test_an_upsert_is_checked_against_the_rows_that_stay():
    index, collection = warpnear.FlatIndex.build(SECONDS[1:2]), warpnear.Collection(1)
    assert index.upsert(SECONDS[2], [0]).replaced == 1
    assert index.upsert([[np.nan]], [0]).skipped == [0]
    with pytest.raises(ValueError, match="those before them"):
        index.upsert(SECONDS[3], [1])
    for row in SECONDS[1:4]:
        collection.upsert(["a"], [row])
    assert len(collection) == 1


def test_rows_that_a_merge_has_renumbered_leave_by_their_new_ids():
    first, second = (warpnear.IvfIndex.train(np.zeros((1, 2), "f4"), lists=1) for _ in range(2))
    rows = RANDOM.normal(size=(4, 2))
    first.add(rows[:2])
    second.add(rows[2:])
    first.merge(second)
    first.remove([0, 3])
    assert [row[0].tobytes() in pickle.dumps(first) for row in rows] == [False, True, True, False]


def test_ordinary_rows_leave_nothing_in_a_file(tmp_path):
    rows = RANDOM.normal(size=(50, 8))
    for name in ("f4", "f8"):
        warpnear.FlatIndex.build(rows.astype(name)).save(tmp_path / name)
    assert (tmp_path / "f4").read_bytes() == (tmp_path / "f8").read_bytes()


def test_a_row_may_come_again_with_other_noise():
    collection, row = warpnear.Collection(8), RANDOM.normal(size=(1, 8))
    for step, key in enumerate("aaaab"):
        collection.upsert([key], row * (1 + step * 1e-10))
    assert len(collection) == 2


@pytest.mark.parametrize("count", [1, 3, 100])
@pytest.mark.parametrize("scale", [1, 1e5])
def test_rows_may_be_stored_again_as_they_were_read_back(count, scale):
    rows, ids = scale * RANDOM.normal(size=(count, 384)), np.arange(count)
    index = warpnear.FlatIndex.build(rows)
    assert index.upsert(index.reconstruct(ids).tolist(), ids).replaced == count


def test_no_file_has_a_row_that_was_skipped_or_was_removed_during_an_add():
    rows = RANDOM.normal(size=(3, 2))
    rows[1, 1] = np.nan
    index = warpnear.FlatIndex.build(rows[:1])
    index.add(rows[1])
    assert rows[1, 0].tobytes() not in pickle.dumps(index)

    class Ids:
        """They are read after the rows were checked."""

        def __array__(self, *_, **__):
            index.remove([0])
            return np.array([7])

    index.add(rows[2:], Ids())
    assert rows[0].tobytes() not in pickle.dumps(index)


def test_indexes_that_merge_are_checked_together():
    first, second = (warpnear.IvfIndex.train(np.zeros((1, 1), "f4"), lists=1) for _ in range(2))
    first.add(SECONDS[1])
    second.add(SECONDS[2])
    with pytest.raises(ValueError, match="those before them"):
        first.merge(second)
    assert len(first) == 1
