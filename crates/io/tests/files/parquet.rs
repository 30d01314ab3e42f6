//! Parquet files that pandas and PyArrow wrote.

use super::*;

#[test]
fn lists_and_columns_are_read_under_every_compression_but_brotli() {
    assert_refused("a.parquet", fixture!("lists-brotli.parquet"), &["Brotli", "zstd"]);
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
fn a_null_number_is_nan_and_a_null_vector_is_named() {
    let choose = |name| open("a.parquet", fixture!("gaps-lz4.parquet"), &ReadParams::new().columns(name));
    assert_eq!(format!("{:?}", rows_of(&choose("holes").unwrap())), "[[1.0, NaN], [2.0, 3.0]]");
    assert_says(choose("absent"), &["row 1", "\"absent\"", "no vector"]);
}
