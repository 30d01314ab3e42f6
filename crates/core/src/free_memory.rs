//! How much more memory the host can give this process.

use std::fs::read_to_string;
use std::path::Path;

use memmap2::MmapMut;

/// The free bytes, or any number from `wanted` up if there are that many.
pub(crate) fn on_host(wanted: usize) -> usize {
    let mut most = wanted.min(unpromised().unwrap_or(usize::MAX));
    // Limits on addresses, and systems that promise no more than they have, show only when memory is asked for.
    let is_granted = |bytes: usize| MmapMut::map_anon(bytes).is_ok();
    let mut least = if is_granted(most) { most } else { 0 };
    while most - least > 1 << 20 {
        let middle = least + (most - least) / 2;
        *(if is_granted(middle) { &mut least } else { &mut most }) = middle;
    }
    least
}

/// Linux grants memory that it lacks, and kills the process that uses it. This is what it has, with the file cache
/// counted as free. Other systems have no such files.
fn unpromised() -> Option<usize> {
    let system = read_to_string("/proc/meminfo").ok()?;
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let free = free_in_groups(Path::new("/sys/fs/cgroup"), &groups);
    Some(free.min(number(&system, "MemAvailable:")? << 10) + (number(&system, "SwapFree:")? << 10))
}

/// The least that the process's control groups have left, in either version of those.
fn free_in_groups(root: &Path, groups: &str) -> usize {
    let own = root.join(groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
    let second = own.ancestors().take_while(|group| group.starts_with(root)).filter_map(|group| {
        let limit: usize = read_to_string(group.join("memory.max")).ok()?.trim().parse().ok()?;
        let counts = read_to_string(group.join("memory.stat")).ok()?;
        Some(limit.saturating_sub(number(&counts, "anon")? + number(&counts, "shmem")?))
    });
    let first = read_to_string(root.join("memory/memory.stat")).ok().and_then(|counts| {
        Some(number(&counts, "hierarchical_memory_limit")?.saturating_sub(number(&counts, "total_rss")?))
    });
    second.chain(first).fold(usize::MAX, usize::min)
}

/// The number on the line that starts with this word.
fn number(table: &str, name: &str) -> Option<usize> {
    let mut lines = table.lines().map(str::split_whitespace);
    lines.find_map(|mut words| words.next().filter(|&word| word == name).and(words.next()))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::fs::{create_dir_all, write};

    use super::*;

    #[test]
    fn the_tightest_group_counts_and_its_file_cache_is_free() -> std::io::Result<()> {
        let root = tempfile::tempdir()?;
        let free = || free_in_groups(root.path(), "0::/pod/job\n");
        assert_eq!(free(), usize::MAX);
        for (group, limit, anon) in [("", "9000", 500), ("pod", "1000", 300), ("pod/job", "max", 100)] {
            let folder = root.path().join(group);
            create_dir_all(&folder)?;
            write(folder.join("memory.max"), format!("{limit}\n"))?;
            write(folder.join("memory.stat"), format!("anon_thp 7\nanon {anon}\nfile 600\nshmem 20\n"))?;
        }
        assert_eq!(free(), 680);
        create_dir_all(root.path().join("memory"))?;
        write(root.path().join("memory/memory.stat"), "hierarchical_memory_limit 500\ntotal_rss 90\n")?;
        assert_eq!(free(), 410);
        Ok(())
    }
}
