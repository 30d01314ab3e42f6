"""Columns of lists, tables and data sets, from the libraries that are installed."""

import tracemalloc

import numpy as np
import pytest
import warpnear
from pytest import importorskip
from reference import assert_same
from test_arrays import EXPECTED, WHOLE


def arrow(lists, kind="list_", *size):
    pa = importorskip("pyarrow")
    return pa.array(lists, getattr(pa, kind)(pa.float32(), *size))


def pandas_on_arrow(lists):
    pd = importorskip("pandas")
    return pd.Series(pd.arrays.ArrowExtensionArray(arrow(lists)))


def polars_array(lists):
    pl = importorskip("polars")
    return pl.Series(lists, dtype=pl.Array(pl.Float32, 8))


COLUMNS = {
    "arrow list": arrow,
    "arrow large list": lambda lists: arrow(lists, "large_list"),
    "arrow fixed list": lambda lists: arrow(lists, "list_", 8),
    "arrow slice": lambda lists: arrow([[0] * 3, *lists])[1:],
    "arrow fixed slice": lambda lists: arrow([[0] * 8, *lists], "list_", 8)[1:],
    "arrow chunks": lambda lists: importorskip("pyarrow").chunked_array([arrow(lists[:4]), arrow(lists[4:])]),
    "arrow tensor": lambda lists: importorskip("pyarrow").ExtensionArray.from_storage(
        importorskip("pyarrow").fixed_shape_tensor(arrow([]).type.value_type, [8]), arrow(lists, "list_", 8)
    ),
    "arrow table": lambda lists: importorskip("pyarrow").table({"vector": arrow(lists)}),
    "pandas lists": lambda lists: importorskip("pandas").Series(lists, range(5, 5 + len(lists))),
    "pandas arrays": lambda lists: arrow(lists).to_pandas(),
    "pandas on arrow": pandas_on_arrow,
    "pandas frame": lambda lists: importorskip("pandas").DataFrame({"vector": lists}),
    "pandas nullable columns": lambda lists: importorskip("pandas").DataFrame(
        [row or [None] * 8 for row in lists], dtype="Float32"
    ),
    "polars list": lambda lists: importorskip("polars").Series(lists),
    "polars array": polars_array,
    "polars frame": lambda lists: importorskip("polars").DataFrame({"vector": lists}),
    "polars frame of arrays": lambda lists: polars_array(lists).to_frame(),
    "objects": lambda lists: np.fromiter(lists, object),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_is_a_row_for_each_list_and_nulls_are_skipped(name):
    column, lists = COLUMNS[name], WHOLE.tolist()
    assert_same(warpnear.search(column(lists), column(lists[:9]), 4), EXPECTED)
    index = warpnear.FlatIndex.build(WHOLE[:0])
    assert index.add(column([lists[0], None, lists[2], [None, *lists[3][1:]], lists[4]])).skipped == [1, 3]
    np.testing.assert_array_equal(index.reconstruct([0, 2, 4]), WHOLE[[0, 2, 4]])


@pytest.mark.parametrize("name", ["arrow list", "pandas lists", "polars list"])
def test_lists_of_different_lengths_are_refused(name):
    with pytest.raises(ValueError, match=r"row 1 has the shape \(1,\), but row 0 has \(2,\)"):
        warpnear.FlatIndex.build(COLUMNS[name]([[1, 2], [3], [4, 5, 6]]))


def test_an_arrow_column_is_not_copied():
    pa, values = importorskip("pyarrow"), np.ones(64 * 20_000, "f4")
    column = pa.chunked_array([pa.FixedSizeListArray.from_arrays(values, 64)])
    warpnear.search(column[:1], values[:64], 1)
    tracemalloc.start()
    warpnear.search(column, values[:64], 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 10


@pytest.mark.parametrize(
    ("library", "kind"), [("pyarrow", "array"), ("pandas", "array"), ("polars", "Series")]
)
def test_ids_may_be_a_column_without_nulls(library, kind):
    column = getattr(importorskip(library), kind)
    assert sorted(warpnear.FlatIndex.build(WHOLE[:2], column([7, 2**62 + 1])).ids) == [7, 2**62 + 1]
    with pytest.raises(TypeError, match="supply integers"):
        warpnear.FlatIndex.build(WHOLE[:2], column([7, None]))


@pytest.mark.parametrize("dtype", ["f4", ">f8", "u1"])
def test_an_hdf5_data_set_is_read(tmp_path, dtype):
    with importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        rows = file.create_dataset("rows", data=WHOLE.astype(dtype), compression="gzip")
        file["ids"], file["queries"] = np.arange(300), rows[:9]
        assert_same(warpnear.FlatIndex.build(rows, file["ids"]).search(file["queries"], 4), EXPECTED)
