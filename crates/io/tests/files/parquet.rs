//! Parquet files that pandas and PyArrow wrote.

use warpnear_io::{read_ids, read_ids_with};

use super::*;

#[test]
fn lists_and_columns_are_read_under_every_compression() {
    assert_eq!(read("a.parquet", fixture!("lists-brotli.parquet")), expected());
    assert_eq!(read("a.parquet", fixture!("lists-snappy.parquet")), expected());
    assert_eq!(read("a.parquet", fixture!("wide-gzip.parquet")), expected());
    assert_eq!(read("a.pq", fixture!("halves-zstd.parquet")), expected());
    let file = open("a.parquet", fixture!("lists-snappy.parquet"), &ReadParams::new()).unwrap();
    assert_eq!(file.notes(), ["left out column 1 (\"id\"), column 2 (\"name\")"]);
}

#[test]
fn a_data_frames_index_is_no_dimension() {
    let file = open("a.parquet", fixture!("indexed.parquet"), &ReadParams::new()).unwrap();
    assert_eq!(rows_of(&file), expected());
    assert_eq!(file.notes(), ["left out column 7 (\"depth [m]\")"]);
    let chosen = open("a.parquet", fixture!("indexed.parquet"), &ReadParams::new().columns("depth [m]"));
    assert_eq!(rows_of(&chosen.unwrap()), [[0.5], [1.25], [7.5], [9.75]]);
}

#[test]
fn doubles_that_rounding_would_merge_are_refused() {
    assert_refused("a.parquet", fixture!("times.parquet"), &["float32", "5.000e-1 apart"]);
}

#[test]
fn one_of_several_lists_must_be_named() {
    let choose =
        |name| open("a.parquet", fixture!("two-lists-plain.parquet"), &ReadParams::new().columns(name));
    assert_refused(
        "a.parquet",
        fixture!("two-lists-plain.parquet"),
        &["\"vector\"", "\"tokens\"", "--columns"],
    );
    assert_eq!(rows_of(&choose("vector").unwrap()), expected());
    assert_says(choose("tokens"), &["row 1", "2 numbers", "has 1"]);
}

#[test]
fn a_null_number_is_nan_and_so_is_a_null_vector() {
    let choose = |name| open("a.parquet", fixture!("gaps-lz4.parquet"), &ReadParams::new().columns(name));
    assert_eq!(format!("{:?}", rows_of(&choose("holes").unwrap())), "[[1.0, NaN], [2.0, 3.0]]");
    assert_eq!(format!("{:?}", rows_of(&choose("absent").unwrap())), "[[1.0], [NaN]]");
    let rows = read("a.parquet", fixture!("null-vectors.parquet"));
    assert_eq!(format!("{rows:?}"), "[[NaN, NaN], [0.1, 2.0], [NaN, NaN], [3.0, 4.0]]");
}

#[test]
fn ids_come_from_a_column() {
    let file =
        open("a.parquet", fixture!("lists-snappy.parquet"), &ReadParams::new().id_column("id")).unwrap();
    assert_eq!((rows_of(&file), file.ids()), (expected(), Some(&[7, 3, 9, 1][..])));
    assert_eq!(
        with_file("a.parquet", fixture!("lists-snappy.parquet"), |path| read_ids(path)).unwrap(),
        [7, 3, 9, 1]
    );
    let named =
        |name| open("a.parquet", fixture!("null-vectors.parquet"), &ReadParams::new().id_column(name));
    assert_eq!(named("doc").unwrap().ids().unwrap(), [i64::MAX, i64::MIN, (1 << 53) + 1, 0]);
    assert_says(named("parent"), &["row 2, column 2 (\"parent\")", "missing"]);
}

#[test]
fn ids_may_be_text_or_decimals() {
    let named = |name| open("a.parquet", fixture!("spelt-ids.parquet"), &ReadParams::new().id_column(name));
    for name in ["text", "wide"] {
        let file = named(name).unwrap();
        assert_eq!((rows_of(&file), file.ids()), (expected(), Some(&[7, -3, (1 << 53) + 1, i64::MIN][..])));
    }
    assert_eq!(named("narrow").unwrap().ids().unwrap(), [7, -3, 9, 1]);
    assert_says(named("padded"), &["\"padded\"", "\"007\"", "--id-column"]);
    assert_says(named("huge"), &["row 3", "18446744073709551617 does not fit"]);
    let all = open("a.parquet", fixture!("spelt-ids.parquet"), &ReadParams::new().columns("all"));
    assert_eq!(rows_of(&all.unwrap()), expected());
}

#[test]
fn evenly_spaced_ids_come_from_what_pandas_records() {
    let (ranged, by_id) = (fixture!("ranged.parquet"), ReadParams::new().id_column("id"));
    let file = open("a.parquet", ranged, &by_id).unwrap();
    assert_eq!(file.ids().unwrap(), [109, 106, 103, 100]);
    assert_eq!(
        file.notes(),
        ["took the ids from the data frame's index \"id\", which pandas recorded as a range from 109"]
    );
    assert_eq!(
        with_file("a.parquet", ranged, |path| read_ids_with(path, &by_id)).unwrap(),
        [109, 106, 103, 100]
    );
    let file = open("a.parquet", ranged, &ReadParams::new()).unwrap();
    assert_eq!(rows_of(&file), expected());
    assert_eq!(file.notes(), ["left out the data frame's index \"id\""]);
    assert_says(open("a.parquet", fixture!("ranged-part.parquet"), &by_id), &["no column \"id\""]);
}

#[test]
fn a_range_displaces_no_column() {
    let (beside, twice) = (fixture!("ranged-beside.parquet"), fixture!("ranged-twice.parquet"));
    assert_says(with_file("a.parquet", beside, |path| read_ids(path)), &["index \"id\"", "--id-column"]);
    for (file, name) in [(beside, "doc_id"), (twice, "id")] {
        let named = ReadParams::new().id_column(name);
        assert_eq!(with_file("a.parquet", file, |path| read_ids_with(path, &named)).unwrap(), [7, 5, 9, 3]);
    }
    assert_eq!(open("a.parquet", beside, &ReadParams::new().columns("2-")).unwrap().vectors().dim(), 2);
}

#[test]
fn a_range_past_the_pages_rows_is_damage() {
    let by_id = ReadParams::new().id_column("id");
    let ids =
        with_file("a.parquet", fixture!("ranged-overcounted.parquet"), |path| read_ids_with(path, &by_id));
    assert_says(ids, &["damaged", "fewer than its"]);
}

#[test]
fn booleans_are_read() {
    let signs: Rows =
        expected().iter().map(|row| row.iter().map(|&value| f32::from(value > 0.0)).collect()).collect();
    assert_eq!(read("a.parquet", fixture!("booleans.parquet")), signs);
    assert_eq!(read("a.parquet", fixture!("boolean-lists.parquet")), signs);
}

#[test]
fn sparks_vectors_are_read_dense_or_sparse() {
    let file = open("a.parquet", fixture!("spark.parquet"), &ReadParams::new()).unwrap();
    let rows = "[[1.5, 2.0, 3.0], [0.0, 4.0, 0.0], [NaN, NaN, NaN], [0.0, 0.0, 0.0]]";
    assert_eq!(format!("{:?}", rows_of(&file)), rows);
    assert_eq!(file.notes(), ["left out column 5 (\"label\")"]);
    assert_eq!(
        open("a.parquet", fixture!("spark.parquet"), &ReadParams::new().columns("features"))
            .unwrap()
            .vectors()
            .dim(),
        3
    );
}

#[test]
fn what_older_writers_leave_at_zero_is_no_damage() {
    assert_eq!(read("a.parquet", fixture!("dictionary-at-zero.parquet")), expected());
    assert_eq!(read("a.parquet", fixture!("uncounted.parquet")), expected());
}
