//! Giving the host's freed memory back to the system.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Less than this is not worth a walk through the whole heap.
const WORTH_RELEASING: usize = 4 << 20;

static FREED_BYTES: AtomicUsize = AtomicUsize::new(0);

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
