//! How the host's memory is taken from the system, and given back.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Less than this is not worth a walk through the whole heap.
const WORTH_RELEASING: usize = 4 << 20;

static FREED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Asks Linux for pages of 2 MiB under a large new array. With small ones, each row that a search reads at random also
/// misses the cache of page addresses.
pub(crate) fn prefer_huge_pages<T>(values: &[T]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        // The allocator gives an array of this size a mapping of its own, so the advice ends with it.
        const LEAST_BYTES: usize = 32 << 20;
        if size_of_val(values) >= LEAST_BYTES {
            let start = values.as_ptr().cast::<u8>();
            let skipped = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
            let bytes = (size_of_val(values) - skipped) / HUGE_PAGE * HUGE_PAGE;
            // SAFETY: these pages are within the array. The advice changes no value, and may be refused.
            unsafe { libc::madvise(start.add(skipped).cast_mut().cast(), bytes, libc::MADV_HUGEPAGE) };
        }
    }
    #[cfg(not(target_os = "linux"))]
    let _ = values;
}

/// Notes that an index has freed small blocks for good, and gives them back once they add up.
pub fn note_freed(bytes: usize) {
    if FREED_BYTES.fetch_add(bytes, Relaxed) + bytes >= WORTH_RELEASING {
        release();
    }
}

/// glibc keeps every small block that is freed below one still in use.
pub(crate) fn release() {
    FREED_BYTES.store(0, Relaxed);
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: any thread may call it at any time.
    unsafe {
        libc::malloc_trim(0)
    };
}
