"""Arrays of every type and layout."""

import sys
import tracemalloc

import numpy as np
import pytest
import warpnear
from reference import assert_same, nearest

WHOLE = np.random.default_rng(1).integers(0, 100, (300, 8))
EXPECTED = nearest(WHOLE, WHOLE[:9], 4)

LAYOUTS = {
    "columns first": np.asfortranarray,
    "reversed": lambda rows: rows[::-1].copy()[::-1],
    "every other column": lambda rows: np.repeat(rows, 2, 1)[:, ::2],
    "rows with gaps": lambda rows: np.hstack([rows, rows])[:, 8:],
    "big-endian": lambda rows: rows.astype(">f4"),
    "misaligned": lambda rows: np.frombuffer(b"\0" + rows.tobytes(), "f4", offset=1).reshape(rows.shape),
    "lists": lambda rows: rows.tolist(),
}


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i1", "i2", "u4", "i8"])
def test_every_type_gives_the_same_results(dtype):
    assert_same(warpnear.search(WHOLE.astype(dtype), WHOLE[:9].astype(dtype), 4), EXPECTED)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_results(layout):
    arrange = LAYOUTS[layout]
    assert_same(warpnear.search(arrange(WHOLE.astype("f4")), arrange(WHOLE[:9].astype("f4")), 4), EXPECTED)


def test_a_repeated_row_needs_no_memory_of_its_own():
    found = warpnear.search(WHOLE, np.broadcast_to(WHOLE[0].astype("f4"), (3, 8)), 4)
    assert (found.ids == EXPECTED[0][0]).all()


@pytest.mark.parametrize("dtype", ["f4", "f2", "u1"])
def test_a_mapped_file_is_neither_copied_nor_kept(tmp_path, dtype):
    np.save(tmp_path / "a.npy", np.ones((20_000, 64), dtype))
    rows = np.load(tmp_path / "a.npy", mmap_mode="r")[:, :60]
    references = sys.getrefcount(rows)
    tracemalloc.start()
    found = warpnear.search(rows, rows[:1], 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 10 and sys.getrefcount(rows) == references
    assert type(found.ids) is np.ndarray and found.ids.flags.writeable


def test_results_are_of_the_queries_library():
    library = pytest.importorskip("array_api_strict")
    rows = library.asarray(WHOLE)
    found = warpnear.search(rows, rows[:9, :], 4)
    assert type(found.ids) is type(rows) is type(warpnear.range_search(rows, rows, 1).distances)
    assert_same([np.from_dlpack(array) for array in found], EXPECTED)


def test_an_array_with_dlpack_alone_is_taken():
    class Lender:
        def __dlpack__(self, **options):
            return WHOLE.__dlpack__(**options)

        def __dlpack_device__(self):
            return WHOLE.__dlpack_device__()

    assert_same(warpnear.search(Lender(), WHOLE[:9], 4), EXPECTED)


@pytest.mark.parametrize("kind", [warpnear.FlatIndex, warpnear.IvfIndex, warpnear.CagraIndex])
def test_a_single_vector_or_id_needs_no_axis_of_its_own(kind):
    index, first = kind.build(WHOLE), [array[0] for array in EXPECTED]
    for query in [WHOLE[0], WHOLE[0].astype("f4"), WHOLE[0].tolist()]:
        found = index.search(query, 4, recall=1)
        assert found.ids.shape == found.distances.shape == (4,)
        assert_same(found, first)
    assert_same(warpnear.search(WHOLE + 1.7e9, WHOLE[0] + 1.7e9, 4), first)
    assert_same(warpnear.refine(WHOLE, WHOLE[0], range(300), 4), first)
    assert index.range_search(WHOLE[0], 0).offsets.tolist() == [0, 1]
    assert index.search(WHOLE[0], 2, filter=warpnear.Filter.allow(7)).ids.tolist() == [7, -1]
    assert (
        index.remove(np.int64(7))
        == index.add(WHOLE[1], 700).added
        == index.upsert(WHOLE[2], 700).replaced
        == 1
    )
    assert index.reconstruct(700).tolist() == WHOLE[2].tolist()


def test_masked_values_are_missing():
    rows = np.ma.masked_array(WHOLE, np.arange(WHOLE.size).reshape(WHOLE.shape) == 9)
    assert warpnear.FlatIndex.build(WHOLE[:0]).add(rows).skipped == [1]
