//! Cut, flipped and inflated files give an error or a valid read, and no allocation out of proportion.

use warpnear_io::{Error, read_id_rows, read_ids};
use warpnear_tests::damage::{Watched, damaged, largest_allocation};

use super::*;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

/// Whether damage that shortens a file must be noticed.
#[derive(PartialEq)]
enum Cuts {
    AreNoticed,
    MayPass,
}

fn survives(name: &str, original: &[u8], cuts: Cuts, most_bytes: usize) {
    with_file(name, original, |path| {
        for content in damaged(original) {
            // Writing over a file makes ext4 wait for the disk.
            std::fs::remove_file(path).unwrap();
            std::fs::write(path, &content).unwrap();
            let (outcomes, largest) = largest_allocation(|| {
                let vectors = VectorFile::open(path).map(|file| drop(rows_of(&file)));
                [vectors, read_id_rows(path).map(drop), read_ids(path).map(drop)]
            });
            let is_cut = content.len() < original.len();
            assert!(
                !(is_cut && cuts == Cuts::AreNoticed && outcomes[0].is_ok()),
                "{name} cut to {} bytes",
                content.len()
            );
            for error in outcomes.into_iter().filter_map(Result::err) {
                assert!(matches!(&error, Error::InvalidFile { path: named, .. } if named == path), "{error}");
            }
            assert!(largest <= most_bytes, "{largest} bytes for {name}: {content:?}");
        }
    });
}

const SMALL: usize = 128 << 10;

#[test]
fn arrays() {
    survives("a.npy", fixture!("plain.npy"), Cuts::AreNoticed, SMALL);
    survives("a.npy", fixture!("fortran-3d-big-endian.npy"), Cuts::AreNoticed, SMALL);
    survives("a.npy.gz", &gzipped(fixture!("plain.npy")), Cuts::AreNoticed, SMALL);
    survives("a.fbin", &bin(&expected()), Cuts::AreNoticed, SMALL);
    survives("a.ibin", &bin(&[vec![1, 2], vec![3, 4]]), Cuts::AreNoticed, SMALL);
    survives("a.fvecs", &vecs(&expected()), Cuts::MayPass, SMALL);
    survives("a.bvecs", &vecs(&[vec![1u8, 2, 3], vec![4, 5, 6]]), Cuts::MayPass, SMALL);
    survives("a.safetensors", fixture!("tensors.safetensors"), Cuts::AreNoticed, SMALL);
    survives("images", IDX, Cuts::AreNoticed, SMALL);
}

#[test]
fn shapes_that_no_file_holds() {
    for shape in
        ["(4000000000, 4000000000, 4000000000)", "(18446744073709551615, 0)", "(0, 4000000000)", "(-1, 2)"]
    {
        for fortran_order in [false, true] {
            survives("a.npy", &npy("<f8", fortran_order, shape, &[]), Cuts::AreNoticed, SMALL);
            assert_refused("a.npy", npy("<f8", fortran_order, shape, &[]), &[]);
        }
    }
}

#[test]
fn text() {
    let tables = [
        "\u{feff}Títle\r\n,0,1,name\r\n0,0.5,1.5,\"a, b\"\r\n\r\n1,2.5,-3e4,c\r\n",
        "x;y\n0,5;1,5\n2,5;\n",
        "id,v\n1,\"[0.5, 1.5]\"\n2,[2.5 3.5]\n",
        "id\n12\n-7\n1.3e1\n",
    ];
    tables.iter().for_each(|table| survives("a.csv", table.as_bytes(), Cuts::MayPass, SMALL));
}

#[cfg(feature = "parquet")]
#[test]
fn parquet() {
    // A page may claim a few million values, which its reader allocates.
    let page = 64 << 20;
    survives("a.parquet", fixture!("halves-zstd.parquet"), Cuts::AreNoticed, page);
    survives("a.parquet", fixture!("wide-gzip.parquet"), Cuts::AreNoticed, page);
    survives("a.parquet", fixture!("spark.parquet"), Cuts::AreNoticed, page);
    survives("a.parquet", fixture!("lists-snappy.parquet"), Cuts::AreNoticed, page);
}
