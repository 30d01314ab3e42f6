//! What the system sees of an index's memory. The test has its process to itself.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use warpnear_ivf::{Index, IndexParams};
use warpnear_tests::{Device, Result, Rows};

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

#[test]
fn what_remove_frees_goes_back_to_the_system() -> Result<()> {
    let (rows, centroids) = (Rows::gaussian([4_000, 128], 1), Rows::gaussian([16, 128], 2));
    let filled = || {
        let mut index = Index::from_centroids(&Device::cpu(), &centroids, &IndexParams::new())?;
        (0..25).try_for_each(|_| index.add(&rows).map(drop)).map(|()| index)
    };
    // The second index lies above the first in the heap, which therefore cannot simply shrink.
    let (mut index, _above) = (filled()?, filled()?);
    let (resident, bytes) = (resident_bytes(), index.memory_bytes());
    assert_eq!(index.remove(&Vec::from_iter(0..50_000i64))?, 50_000);
    assert!(index.memory_bytes() < bytes / 10 * 6);
    assert!(resident_bytes() < resident - bytes / 10 * 4, "{resident} became {}", resident_bytes());
    drop(index);
    assert!(resident_bytes() < resident - bytes / 10 * 9, "{resident} became {}", resident_bytes());
    Ok(())
}
