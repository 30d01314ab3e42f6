//! A stand-in for the NVIDIA driver. Its cards' memory is the host's, and it runs no kernels.
//!
//! The variable `STAND_IN` sets it up, with words such as `cards=2 major0=7`. It aborts on a call that needs a
//! context and has the wrong one.

#![allow(non_snake_case)]

use std::alloc::{Layout, alloc};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::Mutex;

thread_local! {
    /// A context, and each stream and pool of it, is its card's number plus one.
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

struct State {
    started_by: Option<u32>,
    contexts: usize,
    /// The size and the pool, or zero for none, of each live allocation.
    live: BTreeMap<usize, (usize, usize)>,
    pools: Vec<Pool>,
    /// How often memory was taken from a card.
    takings: usize,
    waits: usize,
}

#[derive(Default)]
struct Pool {
    used: usize,
    /// Freed, but no wait has seen that yet.
    pending: usize,
    reserved: usize,
}

static STATE: Mutex<State> = Mutex::new(State {
    started_by: None,
    contexts: 0,
    live: BTreeMap::new(),
    pools: Vec::new(),
    takings: 0,
    waits: 0,
});

fn setting(name: &str, default: usize) -> usize {
    let words = std::env::var("STAND_IN").unwrap();
    let value = words.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    value.map_or(default, |value| value.parse().unwrap())
}

fn card_bytes() -> usize {
    setting("mib", 4096) << 20
}

impl State {
    fn held(&self) -> usize {
        let unpooled = self.live.values().filter(|(_, pool)| *pool == 0).map(|(bytes, _)| bytes);
        unpooled.chain(self.pools.iter().map(|pool| &pool.reserved)).sum()
    }

    /// The memory is never freed, and costs nothing until it is touched.
    fn allocate(&mut self, address: &mut usize, bytes: usize, pool: usize) -> u32 {
        let idle = pool.checked_sub(1).map_or(0, |pool| self.pools[pool].reserved - self.pools[pool].used);
        let lacking = bytes.saturating_sub(idle);
        if self.held() + lacking > card_bytes() {
            return 2;
        }
        self.takings += usize::from(lacking > 0);
        if let Some(pool) = pool.checked_sub(1).map(|pool| &mut self.pools[pool]) {
            (pool.used, pool.reserved) = (pool.used + bytes, pool.reserved + lacking);
        }
        *address = host_block(bytes);
        self.live.insert(*address, (bytes, pool));
        0
    }
}

fn host_block(bytes: usize) -> usize {
    // SAFETY: the size is not zero.
    unsafe { alloc(Layout::from_size_align(bytes.max(1), 256).unwrap()) }.expose_provenance()
}

fn copy(to: usize, from: usize, bytes: usize) -> u32 {
    // SAFETY: the caller vouches for both ranges, as it would to the driver.
    unsafe { (to as *mut u8).copy_from(from as *const u8, bytes) };
    0
}

fn set<T>(target: &mut T, value: T) -> u32 {
    *target = value;
    0
}

/// The state, for a call that needs a current context: that of `stream`, unless it is null.
fn within(stream: usize) -> std::sync::MutexGuard<'static, State> {
    assert!(CURRENT.get() != 0 && [0, CURRENT.get()].contains(&stream), "the wrong context is current");
    let state = STATE.lock().unwrap();
    assert_eq!(state.started_by, Some(std::process::id()), "a forked child has called the driver");
    state
}

fn wait(stream: usize) -> u32 {
    let mut state = within(stream);
    state.waits += 1;
    state.pools.iter_mut().for_each(|pool| pool.pending = 0);
    0
}

macro_rules! export {
    ($($name:ident($($parameter:tt: $type:ty),*) $body:block)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($parameter: $type),*) -> u32 $body
    )+};
}

export! {
    cuInit(_: u32) {
        let parent = *STATE.lock().unwrap().started_by.get_or_insert(std::process::id());
        if parent == std::process::id() { setting("init", 0) as u32 } else { 3 }
    }
    cuDriverGetVersion(version: &mut i32) { set(version, setting("version", 13_000) as i32) }
    cuGetErrorString(status: u32, text: &mut *const c_char) {
        if status == 46 { set(text, c"busy or unavailable".as_ptr()) } else { 1 + set(text, std::ptr::null()) }
    }

    cuDeviceGetCount(count: &mut i32) { set(count, setting("cards", 1) as i32) }
    cuDeviceGet(device: &mut i32, ordinal: i32) { set(device, ordinal) }
    cuDeviceGetName(name: &mut [u8; 9], _: i32, _: i32) { set(name, *b"Stand-in\0") }
    cuDeviceTotalMem_v2(bytes: &mut usize, _: i32) { set(bytes, card_bytes()) }
    cuDeviceGetAttribute(value: &mut i32, attribute: u32, device: i32) {
        let answer = match attribute {
            16 => 132,
            75 => setting(&format!("major{device}"), 9),
            76 => 0,
            97 => 227 << 10,
            115 => setting("pools", 1),
            _ => return 1,
        };
        set(value, answer as i32)
    }

    cuDevicePrimaryCtxGetState(_: i32, _: usize, _: usize) { 0 }
    cuDevicePrimaryCtxSetFlags_v2(_: i32, _: u32) { 0 }
    cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) {
        let status = setting(&format!("retain{device}"), 0) as u32;
        STATE.lock().unwrap().contexts += usize::from(status == 0);
        status + set(context, device as usize + 1)
    }
    cuDevicePrimaryCtxRelease_v2(_: i32) {
        STATE.lock().unwrap().contexts -= 1;
        0
    }
    cuCtxGetCurrent(context: &mut usize) { set(context, CURRENT.get()) }
    cuCtxSetCurrent(context: usize) {
        CURRENT.set(context);
        0
    }
    cuCtxSynchronize() { wait(0) }

    cuStreamCreate(stream: &mut usize, _: u32) {
        drop(within(0));
        set(stream, CURRENT.get())
    }
    cuStreamSynchronize(stream: usize) { wait(stream) }
    cuThreadExchangeStreamCaptureMode(_: usize) { 0 }

    cuMemGetInfo_v2(free: &mut usize, total: &mut usize) {
        *free = card_bytes() - within(0).held();
        set(total, card_bytes())
    }
    cuMemHostAlloc(block: &mut usize, bytes: usize, _: u32) {
        drop(within(0));
        set(block, host_block(bytes))
    }
    cuMemFreeHost(_: usize) { 0 }
    cuMemAlloc_v2(address: &mut usize, bytes: usize) { within(0).allocate(address, bytes, 0) }
    cuMemFree_v2(address: usize) { u32::from(within(0).live.remove(&address).unwrap().1 != 0) }
    cuMemPoolCreate(pool: &mut usize, _: usize) {
        assert_eq!(setting("pools", 1), 1, "this card has no pools");
        let mut state = within(0);
        state.pools.push(Pool::default());
        set(pool, state.pools.len())
    }
    cuMemPoolSetAttribute(_: usize, _: u32, _: usize) { 0 }
    cuMemPoolTrimTo(pool: usize, kept: usize) {
        let pool = &mut within(0).pools[pool - 1];
        pool.reserved = pool.reserved.min(kept.max(pool.used + pool.pending));
        0
    }
    cuMemAllocFromPoolAsync(address: &mut usize, bytes: usize, pool: usize, stream: usize) {
        within(stream).allocate(address, bytes, pool)
    }
    cuMemFreeAsync(address: usize, stream: usize) {
        let mut state = within(stream);
        let (bytes, pool) = state.live.remove(&address).unwrap();
        let pool = &mut state.pools[pool - 1];
        (pool.used, pool.pending) = (pool.used - bytes, pool.pending + bytes);
        0
    }
    cuPointerGetAttribute(device: &mut i32, _: u32, address: usize) {
        if within(0).live.contains_key(&address) { set(device, 0) } else { 1 }
    }

    cuMemcpyHtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        drop(within(stream));
        copy(to, from, bytes)
    }
    cuMemcpyDtoHAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        cuMemcpyHtoDAsync_v2(to, from, bytes, stream)
    }
    cuMemcpyDtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        cuMemcpyHtoDAsync_v2(to, from, bytes, stream)
    }
    cuMemsetD8Async(_: usize, _: u8, _: usize, _: usize) { setting("memset", 801) as u32 }

    cuModuleLoadDataEx() { 801 }
    cuModuleGetFunction() { 801 }
    cuFuncGetAttribute() { 801 }
    cuFuncSetAttribute() { 801 }
    cuLaunchKernel() { 801 }

    held_kib() { (STATE.lock().unwrap().held() >> 10) as u32 }
    takings() { STATE.lock().unwrap().takings as u32 }
    waits() { STATE.lock().unwrap().waits as u32 }
    pools() { STATE.lock().unwrap().pools.len() as u32 }
    contexts() { STATE.lock().unwrap().contexts as u32 }
    current() { CURRENT.get() as u32 }
}
