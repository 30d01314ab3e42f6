//! What the system sees of an index's memory. The tests have their process to themselves, and take turns.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::sync::Mutex;

use warpnear::{Request, flat};
use warpnear_ivf::{Index, IndexParams};
use warpnear_tests::{Device, Result, Rows};

static ALONE: Mutex<()> = Mutex::new(());

fn resident_bytes() -> usize {
    status("RssAnon:")
}

fn status(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

#[test]
fn what_remove_frees_goes_back_to_the_system() -> Result<()> {
    let _alone = ALONE.lock();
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

/// What `work` gives, and how much more was resident at its peak than before it.
fn growth_in<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, usize)> {
    warpnear::release_memory()?;
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = status("VmRSS:");
    work().map(|made| (made, status("VmHWM:").saturating_sub(before)))
}

#[test]
fn files_pass_through_memory_in_pieces() -> Result<()> {
    let _alone = ALONE.lock();
    let (cpu, folder, rows) = (Device::cpu(), tempfile::tempdir().unwrap(), Rows::gaussian([4_000, 256], 1));
    let (path, other, query) = (folder.path().join("index"), folder.path().join("other"), rows.select([7]));
    let mut lists = Index::from_centroids(&cpu, &rows.select(0..64), &IndexParams::new())?;
    lists.set_probes(Some(1))?;
    let kinds: [Box<dyn warpnear::Index>; 2] =
        [Box::new(lists), Box::new(flat::Index::new(&cpu, 256, &flat::IndexParams::new())?)];
    for mut index in kinds {
        (0..32).try_for_each(|_| index.add(rows.vectors()).map(drop))?;
        let ((), saving) = growth_in(|| index.save(&path))?;
        drop(index);
        let file = path.metadata().unwrap().len() as usize;
        let (_, loading) = growth_in(|| warpnear::load(&cpu, &path))?;
        let (mapped, searching) = growth_in(|| {
            let mapped = warpnear::load_mapped(&cpu, &path)?;
            assert_eq!(mapped.search(query.vectors(), 1, &Request::new())?.ids.to_vec()?, [7]);
            Ok(mapped)
        })?;
        let ((), copying) = growth_in(|| mapped.save(&other))?;
        for extra in [saving, loading.saturating_sub(file), searching, copying] {
            assert!(
                extra < file / 3,
                "{saving}, {loading}, {searching} and {copying} bytes for a file of {file}"
            );
        }
    }
    Ok(())
}
