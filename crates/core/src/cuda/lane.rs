//! Each thread's way to a card: a stream, pinned memory for small transfers, and the small buffers that it freed
//! last.

use std::cell::RefCell;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use super::api::{MEMHOSTALLOC_PORTABLE, Stream};
use super::context::Context;
use super::driver::{Handle, call};

/// The pinned bytes of a lane.
pub const CAPACITY: usize = 1 << 20;

/// A lane keeps this many freed buffers of up to this size, as asking the pool for each slows a small call.
const KEPT_BUFFERS: usize = 24;
pub const KEPT_BUFFER_BYTES: usize = 256 << 10;

/// The lanes of threads that have ended. Freeing pinned memory would stall every stream, and the driver can
/// deadlock when several threads end at once that have used its own per-thread streams.
static SPARE_LANES: Mutex<Vec<Lane>> = Mutex::new(Vec::new());

/// The stream of every lane. None is ever destroyed.
static STREAMS: Mutex<Vec<(Context, Handle<Stream>)>> = Mutex::new(Vec::new());

thread_local! {
    static OWN_LANES: OwnLanes = const { OwnLanes(RefCell::new(Vec::new())) };
}

struct Lane {
    context: Context,
    /// It waits for the legacy stream, on which other libraries in the process hand over their arrays.
    stream: Handle<Stream>,
    /// Whether nothing was queued on `stream` since the last wait for it.
    is_idle: bool,
    /// Null if there was none to be had.
    block: Handle<*mut u8>,
    /// The bytes, from the start, that queued copies may still touch.
    reserved: usize,
    /// The address and size of buffers that only work on `stream` may still touch, oldest first.
    freed: Vec<(u64, usize)>,
}

impl Lane {
    fn take(context: Context) -> Option<Self> {
        let _current = context.enter().ok()?;
        let mut spares = SPARE_LANES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(place) = spares.iter().rposition(|lane| lane.context == context) {
            return Some(spares.swap_remove(place));
        }
        drop(spares);
        let (mut stream, mut block) = (null_mut(), null_mut());
        call!("create a stream", cuStreamCreate(&mut stream, 0)).ok()?;
        STREAMS.lock().unwrap_or_else(PoisonError::into_inner).push((context, Handle(stream)));
        let pinned = call!("pin memory", cuMemHostAlloc(&mut block, CAPACITY, MEMHOSTALLOC_PORTABLE));
        let block = pinned.map_or(null_mut(), |()| block.cast());
        let (stream, block) = (Handle(stream), Handle(block));
        Some(Self { context, stream, is_idle: true, block, reserved: 0, freed: Vec::new() })
    }
}

struct OwnLanes(RefCell<Vec<Lane>>);

impl Drop for OwnLanes {
    fn drop(&mut self) {
        SPARE_LANES.lock().unwrap_or_else(PoisonError::into_inner).append(self.0.get_mut());
    }
}

/// `None` if this thread is ending, or can have no lane.
fn with_lane<T>(context: Context, work: impl FnOnce(&mut Lane) -> Option<T>) -> Option<T> {
    let find = |OwnLanes(lanes): &OwnLanes| {
        let mut lanes = lanes.borrow_mut();
        if !lanes.iter().any(|lane| lane.context == context) {
            lanes.push(Lane::take(context)?);
        }
        lanes.iter_mut().find(|lane| lane.context == context).and_then(work)
    };
    OWN_LANES.try_with(find).ok().flatten()
}

/// This thread's stream, to queue work on; without a lane, the legacy one, which is ordered with all the others.
pub fn stream(context: Context) -> Stream {
    let used = |lane: &mut Lane| {
        lane.is_idle = false;
        Some(lane.stream.0)
    };
    with_lane(context, used).unwrap_or(null_mut())
}

/// Whether this thread is known to have no work to wait for.
pub fn is_idle(context: Context) -> bool {
    with_lane(context, |lane| Some(lane.is_idle)).unwrap_or(false)
}

/// The streams of all threads.
pub fn all_streams(context: Context) -> Vec<Stream> {
    let streams = STREAMS.lock().unwrap_or_else(PoisonError::into_inner);
    streams.iter().filter(|(owner, _)| *owner == context).map(|(_, stream)| stream.0).collect()
}

/// Pinned room that is the caller's until [`release`]. `None` when the block is full, or there is none.
pub fn reserve(context: Context, bytes: usize) -> Option<*mut u8> {
    with_lane(context, |lane| {
        let start = lane.reserved.next_multiple_of(256);
        lane.reserved = Some(start + bytes).filter(|&end| end <= CAPACITY && !lane.block.0.is_null())?;
        Some(lane.block.0.wrapping_add(start))
    })
}

/// Ends every reservation, once this thread's stream on the card is idle.
pub fn release(context: Context) {
    with_lane(context, |lane| {
        (lane.is_idle, lane.reserved) = (true, 0);
        Some(())
    });
}

/// A buffer of just this size that this thread has freed.
pub fn reuse(context: Context, bytes: usize) -> Option<u64> {
    with_lane(context, |lane| {
        let place = lane.freed.iter().rposition(|&(_, size)| size == bytes)?;
        Some(lane.freed.remove(place).0)
    })
}

/// Keeps a freed buffer for [`reuse`] if it is small. Returns the one that goes back to the pool, if any does.
pub fn keep(context: Context, address: u64, bytes: usize) -> Option<(u64, usize)> {
    if bytes > KEPT_BUFFER_BYTES {
        return Some((address, bytes));
    }
    let displaced = with_lane(context, |lane| {
        lane.freed.push((address, bytes));
        Some((lane.freed.len() > KEPT_BUFFERS).then(|| lane.freed.remove(0)))
    });
    displaced.unwrap_or(Some((address, bytes)))
}

/// Takes the buffers that this thread has kept, and those that ended threads did: each one's address and size,
/// and the stream on which to free it.
pub fn take_kept(context: Context) -> Vec<(u64, usize, Stream)> {
    let mut kept = Vec::new();
    let mut take = |lane: &mut Lane| {
        let stream = lane.stream.0;
        kept.extend(lane.freed.drain(..).map(|(address, bytes)| (address, bytes, stream)));
    };
    with_lane(context, |lane| Some(lane).map(&mut take));
    let mut spares = SPARE_LANES.lock().unwrap_or_else(PoisonError::into_inner);
    spares.iter_mut().filter(|lane| lane.context == context).for_each(take);
    kept
}
