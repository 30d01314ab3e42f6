//! Cut, flipped and inflated files give an error or a valid index, and no allocation out of proportion.

use warpnear::flat;
use warpnear_faiss::internal::import_any;
use warpnear_ivf::Index;
use warpnear_tests::damage::{Watched, damaged, largest_allocation};
use warpnear_tests::{Error, assert_error};

use super::*;
use crate::fixtures::{CAGRA, FAISS, IVF};

#[global_allocator]
static ALLOCATOR: Watched = Watched;

/// Every fixture is a few kilobytes.
const MOST_BYTES: usize = 256 << 10;

#[track_caller]
fn loaded<T>(content: &[u8], load: impl FnOnce(&Device, &[u8]) -> Result<T>) -> Option<T> {
    let (outcome, largest) = largest_allocation(|| load(&Device::cpu(), content));
    assert!(largest <= MOST_BYTES, "{largest} bytes for {content:?}");
    assert!(!matches!(outcome, Err(Error::OutOfMemory { .. })), "{content:?}");
    outcome.ok()
}

/// Whether `load` took the file. What it took must be fit to search.
#[track_caller]
fn is_read(content: &[u8], load: impl FnOnce(&Device, &[u8]) -> Result<Index>) -> bool {
    loaded(content, load)
        .map(|index| found_in(&index, &Rows::gaussian([1, index.dim()], 1)).unwrap())
        .is_some()
}

/// With the checksum that suits it, as a faulty writer would leave it.
pub fn sealed(mut content: Vec<u8>) -> Vec<u8> {
    if let Some((covered, checksum)) = content.split_last_chunk_mut() {
        *checksum = u64::from(crc32fast::hash(covered)).to_le_bytes();
    }
    content
}

#[test]
fn every_change_to_our_file_is_noticed() {
    for original in IVF {
        for content in damaged(original) {
            assert_eq!(is_read(&content, Index::from_bytes), content == original);
        }
    }
}

#[test]
fn nonsense_under_a_right_checksum_does_no_harm() {
    for original in IVF {
        assert_eq!(sealed(original.to_vec()), original);
        let read =
            damaged(original).map(sealed).filter(|content| is_read(content, Index::from_bytes)).count();
        assert!((1..2 * original.len()).contains(&read), "{read}");
    }
}

#[test]
fn a_row_that_is_not_finite_is_refused_under_a_right_checksum() -> Result<()> {
    let (cpu, rows) = (Device::cpu(), Rows::gaussian([3, 4], 1));
    let mut content = flat::Index::build(&cpu, &rows, &flat::IndexParams::new())?.to_bytes()?;
    let at = content.windows(4).position(|bytes| bytes == rows.row(1)[2].to_le_bytes()).unwrap();
    content[at..at + 4].copy_from_slice(&f32::NAN.to_le_bytes());
    assert_error(flat::Index::from_bytes(&cpu, &sealed(content)), &["finite"]);
    Ok(())
}

#[test]
fn a_damaged_graph_is_noticed_or_does_no_harm() {
    let is_read = |content: &[u8]| {
        let Some(index) = loaded(content, warpnear_cagra::Index::from_bytes) else { return false };
        index.search(&Rows::gaussian([1, index.dim()], 1), 3, &warpnear_cagra::SearchParams::new()).unwrap();
        true
    };
    for content in damaged(CAGRA) {
        assert_eq!(is_read(&content), content == CAGRA);
        is_read(&sealed(content));
    }
}

#[test]
fn a_damaged_faiss_file_does_no_harm() {
    for (original, _) in FAISS {
        for content in damaged(original) {
            let read = is_read(&content, |cpu, bytes| Ok(warpnear_faiss::import_bytes(cpu, bytes)?.index));
            assert!(!(read && content.len() < original.len()), "cut to {} bytes", content.len());
        }
    }
}

#[test]
fn a_damaged_faiss_graph_does_no_harm() {
    let params = warpnear::Request::new().effort("width", Some(4));
    for content in damaged(FAISS[6].0) {
        if let Some(index) = loaded(&content, |cpu, bytes| Ok(import_any(cpu, bytes)?.index)) {
            index.search(Rows::gaussian([1, index.dim()], 1).vectors(), 3, &params).unwrap();
        }
    }
}

#[test]
fn the_error_names_the_file_and_what_happened_to_it() {
    let original = IVF[0];
    let changed = |at: usize, byte| [&original[..at], &[byte], &original[at + 1..]].concat();
    let cases = [
        (original[..original.len() / 2].to_vec(), "cut short"),
        (Vec::new(), "cut short at 0 bytes"),
        (changed(original.len() - 50, 0xff), "checksum"),
        (sealed(changed(8, 3)), "version 3, from a later warpnear"),
        ([original, b"more"].concat(), "4 bytes follow"),
        (b"1,2,3\n".to_vec(), "not a warpnear index"),
    ];
    for (content, cause) in cases {
        with_path(|path| {
            std::fs::write(path, content).unwrap();
            assert_error(Index::load(&Device::cpu(), path), &[path.to_str().unwrap(), cause]);
        });
    }
}
