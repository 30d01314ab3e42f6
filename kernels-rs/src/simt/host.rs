//! The `simt` layer on the host: every operation goes to the [`Machine`] that runs the current thread.

use std::cell::Cell;

use super::{Atomic, Space};

/// The running thread's place in its launch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub thread: u32,
    pub block: u32,
    pub threads: u32,
    pub blocks: u32,
}

/// What a simulator provides. Each method acts for the running thread, and means what the function of that
/// name in `simt` means. Values narrower than 16 bytes sit in the low bytes of the words.
pub trait Machine {
    fn place(&self) -> Place;
    fn sync_threads(&self);
    fn sync_warp(&self);
    /// Waits for the whole warp, and returns every lane's `value`.
    fn exchange(&self, value: u32) -> [u32; 32];
    fn shared_base(&self) -> u32;
    fn load(&self, space: Space, address: u64, bytes: usize) -> [u32; 4];
    fn store(&self, space: Space, address: u64, bytes: usize, words: [u32; 4]);
    fn atomic(&self, space: Space, address: u64, bytes: usize, update: Atomic, value: u64) -> u64;
    fn copy_async(&self, to: u32, from: u64);
    /// Returns how many groups the thread has closed.
    fn commit_copies(&self) -> usize;
    fn wait_for_copies(&self, pending: usize);
    fn load_matrices(&self, row: u32) -> [u32; 4];
    fn multiply(&self, a: [u32; 4], b: [u32; 2], sums: [f32; 4]) -> [f32; 4];
    fn multiply_bytes(&self, a: [u32; 4], b: [u32; 2], sums: [i32; 4]) -> [i32; 4];
    fn multiply_bits(&self, a: [u32; 4], b: [u32; 2], sums: [u32; 4]) -> [u32; 4];
    fn warpgroup_multiply(&self, a: u32, b: u32, sums: &mut [f32; 64], accumulate: bool);
    fn warpgroup_multiply_held(&self, a: [u32; 4], b: u32, sums: &mut [f32; 64], accumulate: bool);
    fn warpgroup_multiply_narrow(&self, a: [u32; 4], b: u32, sums: &mut [f32; 32], accumulate: bool);
    fn warpgroup_multiply_bytes(&self, a: u32, b: u32, sums: &mut [f32; 64], accumulate: bool);
    fn warpgroup_multiply_bits(&self, a: u32, b: u32, sums: &mut [f32; 64], accumulate: bool);
}

thread_local! {
    static MACHINE: Cell<Option<&'static dyn Machine>> = const { Cell::new(None) };
}

/// Runs `work` with `machine` behind this thread's `simt` calls.
pub fn run_on<R>(machine: &dyn Machine, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<&'static dyn Machine>);
    impl Drop for Restore {
        fn drop(&mut self) {
            MACHINE.set(self.0);
        }
    }
    // SAFETY: the reference is used only within single calls below, and `Restore` withdraws it before
    // the borrow ends, also on a panic.
    let machine = unsafe { std::mem::transmute::<&dyn Machine, &'static dyn Machine>(machine) };
    let _restore = Restore(MACHINE.replace(Some(machine)));
    work()
}

fn machine() -> &'static dyn Machine {
    MACHINE.get().expect("device code runs on the host only inside the simulator")
}

pub fn thread_idx_x() -> u32 {
    machine().place().thread
}

pub fn block_idx_x() -> u32 {
    machine().place().block
}

pub fn block_dim_x() -> u32 {
    machine().place().threads
}

pub fn grid_dim_x() -> u32 {
    machine().place().blocks
}

pub fn sync_threads() {
    machine().sync_threads();
}

/// Orders the accesses before it, those of the block before its last barrier too, with those after it, for all blocks.
pub fn device_fence() {}

pub fn sync_warp() {
    machine().sync_warp();
}

pub fn shuffle(value: u32, lane: u32) -> u32 {
    machine().exchange(value)[lane as usize % 32]
}

pub fn shuffle_xor(value: u32, mask: u32) -> u32 {
    shuffle(value, thread_idx_x() ^ mask)
}

fn lanes_with(offered: u32, wanted: u32) -> u32 {
    machine().exchange(offered).iter().rev().fold(0, |mask, &value| mask << 1 | u32::from(value == wanted))
}

/// A bit for each lane whose `vote` is true.
pub fn ballot(vote: bool) -> u32 {
    lanes_with(vote.into(), 1)
}

/// A bit for each lane that has the same `value` as this one.
pub fn match_any(value: u32) -> u32 {
    lanes_with(value, value)
}

/// The least `value` in the warp.
pub fn reduce_min(value: u32) -> u32 {
    machine().exchange(value).into_iter().fold(u32::MAX, u32::min)
}

pub(super) fn shared_base() -> u32 {
    machine().shared_base()
}

pub(super) fn load(space: Space, address: u64, bytes: usize) -> [u32; 4] {
    machine().load(space, address, bytes)
}

pub(super) fn acquire(address: u64) -> u32 {
    load(Space::Global, address, 4)[0]
}

pub(super) fn store(space: Space, address: u64, bytes: usize, words: [u32; 4]) {
    machine().store(space, address, bytes, words);
}

pub(super) fn atomic(space: Space, address: u64, bytes: usize, update: Atomic, value: u64) -> u64 {
    machine().atomic(space, address, bytes, update, value)
}

pub(super) fn prefetch(_: u64) {}

pub(super) fn copy_async(to: u32, from: u64) {
    machine().copy_async(to, from);
}

pub(super) fn commit_copies() {
    machine().commit_copies();
}

pub(super) fn wait_for_copies<const PENDING: usize>() {
    machine().wait_for_copies(PENDING);
}

/// Here a signal is the count of its copies, and the group of the last.
pub(super) fn prepare_signal(signal: u32) {
    store(Space::Shared, signal.into(), 8, [0; 4]);
}

pub(super) fn copy_bulk(to: u32, from: u64, bytes: u32, signal: u32) {
    (0..bytes).step_by(16).for_each(|byte| copy_async(to + byte, from + u64::from(byte)));
    let copies = load(Space::Shared, signal.into(), 8)[0] + 1;
    store(Space::Shared, signal.into(), 8, [copies, machine().commit_copies() as u32, 0, 0]);
}

pub(super) fn wait_for_signal(signal: u32, parity: u32) {
    let [copies, group, ..] = load(Space::Shared, signal.into(), 8);
    assert!(copies > 0 && (copies - 1) % 2 == parity, "a wait for another copy than the signal's last");
    machine().wait_for_copies(machine().commit_copies() - group as usize);
}

pub(super) fn load_matrices(row: u32) -> [u32; 4] {
    machine().load_matrices(row)
}

pub(super) fn multiply(a: [u32; 4], b: [u32; 2], sums: [f32; 4]) -> [f32; 4] {
    machine().multiply(a, b, sums)
}

pub(super) fn multiply_bytes(a: [u32; 4], b: [u32; 2], sums: [i32; 4]) -> [i32; 4] {
    machine().multiply_bytes(a, b, sums)
}

pub(super) fn multiply_bits(a: [u32; 4], b: [u32; 2], sums: [u32; 4]) -> [u32; 4] {
    machine().multiply_bits(a, b, sums)
}

pub(super) fn warpgroup_multiply_bytes(a: u32, b: u32, sums: &mut [f32; 64], accumulate: bool) {
    machine().warpgroup_multiply_bytes(a, b, sums, accumulate);
}

pub(super) fn warpgroup_multiply_bits(a: u32, b: u32, sums: &mut [f32; 64], accumulate: bool) {
    machine().warpgroup_multiply_bits(a, b, sums, accumulate);
}

pub(super) fn warpgroup_multiply(a: u32, b: u32, sums: &mut [f32; 64], accumulate: bool) {
    machine().warpgroup_multiply(a, b, sums, accumulate);
}

pub(super) fn warpgroup_multiply_held(a: [u32; 4], b: u32, sums: &mut [f32; 64], accumulate: bool) {
    machine().warpgroup_multiply_held(a, b, sums, accumulate);
}

pub(super) fn warpgroup_multiply_narrow(a: [u32; 4], b: u32, sums: &mut [f32; 32], accumulate: bool) {
    machine().warpgroup_multiply_narrow(a, b, sums, accumulate);
}

/// Makes this thread's writes to shared memory visible to later products. A barrier must follow.
pub fn publish_shared() {}

/// Comes before a run of products.
pub fn begin_products<const COPY: u32>() {}

/// Comes after a run of products.
pub fn commit_products<const COPY: u32>() {}

/// Waits for every product that this warp has committed.
pub fn finish_products() {}

pub(super) fn pin(_: &mut f32) {}

/// `a * b + c`, rounded once.
#[inline]
pub fn mul_add(a: f32, b: f32, c: f32) -> f32 {
    a.mul_add(b, c)
}

#[inline]
pub fn sqrt(value: f32) -> f32 {
    value.sqrt()
}

/// For a normal number, to within 2⁻²².
#[inline]
pub fn inverse_sqrt(value: f32) -> f32 {
    1.0 / value.sqrt()
}

#[inline]
pub fn sqrt_f64(value: f64) -> f64 {
    value.sqrt()
}

#[inline]
pub fn widen_f16(bits: u16) -> f32 {
    half::f16::from_bits(bits).to_f32()
}

/// Two halves in a word, rounded to nearest even.
#[inline]
pub fn narrow_f16_pair(low: f32, high: f32) -> u32 {
    u32::from(half::f16::from_f32(low).to_bits()) | u32::from(half::f16::from_f32(high).to_bits()) << 16
}

/// Both halves of the word, cut to the largest finite magnitude. It needs sm_86.
#[inline]
pub fn finite_f16_pair(pair: u32) -> u32 {
    pair & 0x8000_8000 | (pair & 0x7fff).min(0x7bff) | (pair & 0x7fff_0000).min(0x7bff_0000)
}

/// `sums + |a − b|` on both halves of the words, in half precision.
#[inline]
pub fn add_gaps_f16_pair(a: u32, b: u32, sums: u32) -> u32 {
    let [low, high] = [0, 16].map(|shift| {
        let [a, b, sum] = [a, b, sums].map(|pair| widen_f16((pair >> shift) as u16));
        sum + half::f16::from_f32(a - b).to_f32().abs()
    });
    narrow_f16_pair(low, high)
}

/// `sum` plus the products of four pairs of signed bytes.
#[inline]
pub fn dot_bytes(a: u32, b: u32, sum: i32) -> i32 {
    let pairs = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
    pairs.fold(sum, |sum, (a, b)| sum + i32::from(a as i8) * i32::from(b as i8))
}

/// `sum` plus the absolute differences of four pairs of unsigned bytes.
#[inline]
pub fn byte_gaps(a: u32, b: u32, sum: i32) -> i32 {
    a.to_le_bytes().into_iter().zip(b.to_le_bytes()).fold(sum, |sum, (a, b)| sum + i32::from(a.abs_diff(b)))
}
