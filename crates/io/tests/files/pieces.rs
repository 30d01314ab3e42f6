//! Files that are read a piece at a time.

use warpnear_io::internal::Pieces;

use super::*;

/// The rows and the ids of each piece of up to 18 numbers.
fn pieces(name: &str, content: &[u8], params: &ReadParams) -> Result<Vec<(Rows, Vec<i64>)>> {
    with_file(name, content, |path| {
        let pieces = Pieces::open(path, params, 18)?;
        let files = (0..pieces.count()).filter_map(|piece| pieces.read_part(piece, params).transpose());
        files.map(|file| file.map(|file| (rows_of(&file), file.ids().unwrap_or_default().into()))).collect()
    })
}

#[test]
fn rows_that_must_be_converted_come_in_pieces() {
    let (rows, params) = (expected(), ReadParams::new());
    let mut doubles = Vec::from_iter(rows.concat().into_iter().map(f64::from));
    let found = pieces("a.npy", &npy("<f8", false, "(4, 6)", &little_endian(&doubles)), &params).unwrap();
    assert_eq!(found, [(rows[..3].into(), vec![]), (rows[3..].into(), vec![])]);
    for whole in [fixture!("plain.npy"), fixture!("fortran-3d-big-endian.npy")] {
        assert_eq!(pieces("a.npy", whole, &params).unwrap(), [(rows.clone(), vec![])]);
    }
    doubles[20] = 1e300;
    let found = pieces("a.npy", &npy("<f8", false, "(4, 6)", &little_endian(&doubles)), &params);
    assert_says(found, &["counting from row 3, row 0, column 2"]);
}

#[cfg(feature = "parquet")]
#[test]
fn parquet_comes_by_its_row_groups() {
    let found = pieces("a.parquet", fixture!("lists-snappy.parquet"), &ReadParams::new().id_column("id"));
    assert_eq!(found.unwrap(), [(expected()[..3].into(), vec![7, 3, 9]), (expected()[3..].into(), vec![1])]);
}

#[test]
fn a_part_may_have_no_rows() {
    let first = open("a.csv", "0,1,2\n0.5,1.5,2.5\n", &ReadParams::new()).unwrap();
    for part in ["", "x,y,z\n", "0,1,2\n", ",0,1,2\n"] {
        assert_eq!(
            pieces("b.csv", part.as_bytes(), &ReadParams::new().like(first.shape())).unwrap(),
            [],
            "{part}"
        );
    }
    assert_eq!(pieces("b.csv", b"0,1,2\n", &ReadParams::new()).unwrap().len(), 1);
}
