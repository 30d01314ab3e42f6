//! Cut, flipped and inflated files give an error or a valid read, and no allocation out of proportion.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use warpnear_io::{Error, read_id_rows, read_ids};

use super::*;

thread_local! {
    static LARGEST_ALLOCATION: Cell<usize> = const { Cell::new(0) };
}

struct Watched;

// SAFETY: every call goes on to the system's allocator.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST_ALLOCATION.set(LARGEST_ALLOCATION.get().max(layout.size()));
        // SAFETY: the caller's promises are those that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;

/// Large counts, as each format would write them.
const LARGE: &[&[u8]] = &[
    &[0xff, 0xff, 0xff, 0xff],
    &[0xff, 0xff, 0xff, 0x7f],
    &[0x7f, 0xff, 0xff, 0xff],
    &[0, 0, 0, 0],
    &[0xfe, 0xff, 0xff, 0xff, 0x07],
    b"4000000000",
    b"99999999999999999999",
];

/// Every cut; and at every byte a flipped bit, and a large count over it and in place of it.
fn damaged(original: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut random = ChaCha8Rng::seed_from_u64(original.len() as u64);
    (0..original.len()).flat_map(move |at| {
        let (before, large) = (&original[..at], *LARGE.choose(&mut random).unwrap());
        [
            before.to_vec(),
            [before, &[original[at] ^ 1 << random.random_range(0..8)], &original[at + 1..]].concat(),
            [before, large, original.get(at + large.len()..).unwrap_or_default()].concat(),
            [before, large, &original[at + 1..]].concat(),
        ]
    })
}

/// Whether damage that shortens a file must be noticed.
#[derive(PartialEq)]
enum Cuts {
    AreNoticed,
    MayPass,
}

fn survives(name: &str, original: &[u8], cuts: Cuts, most_bytes: usize) {
    with_file(name, original, |path| {
        for content in damaged(original) {
            std::fs::write(path, &content).unwrap();
            LARGEST_ALLOCATION.set(0);
            let vectors = VectorFile::open(path).map(|file| drop(rows_of(&file)));
            let is_cut = content.len() < original.len();
            assert!(
                !(is_cut && cuts == Cuts::AreNoticed && vectors.is_ok()),
                "{name} cut to {} bytes",
                content.len()
            );
            for error in [vectors, read_id_rows(path).map(drop), read_ids(path).map(drop)]
                .into_iter()
                .filter_map(Result::err)
            {
                assert!(matches!(&error, Error::InvalidFile { path: named, .. } if named == path), "{error}");
            }
            assert!(
                LARGEST_ALLOCATION.get() <= most_bytes,
                "{} bytes for {name}: {content:?}",
                LARGEST_ALLOCATION.get()
            );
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
    survives("a.parquet", fixture!("lists-snappy.parquet"), Cuts::AreNoticed, page);
}
