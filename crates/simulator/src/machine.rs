//! What the instructions of the `simt` layer do.
//!
//! For an operation of a whole warp, each lane leaves its operands and stops. The scheduler then calls
//! [`Multiprocessor::complete`], and the lanes wake to take their results. One warp runs at a time, so one
//! set of operands and results serves them all.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Add;

use corosensei::Yielder;
use warpnear_core::internal::Launch;
use warpnear_kernels::kernel::Entry;
use warpnear_kernels::simt::host::{Machine, Place};
use warpnear_kernels::simt::{Atomic, Space};

use crate::global::GlobalMemory;
use crate::memory::Piece;
use crate::products::{Products, fragment_rows, matrix_fragment, narrow_rows, tile_rows};
use crate::races::{Access, Actor};
use crate::shared::{self, SharedMemory};
use crate::{Checked, Fault, LANES};

/// Why a thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)] // a whole word passes between stacks without a stall
pub enum Stop {
    Exit,
    Fault,
    SyncThreads,
    SyncWarp,
    Exchange,
    LoadMatrices,
    Multiply,
    MultiplyBytes,
    MultiplyBits,
    WarpgroupMultiply,
    WarpgroupMultiplyHeld,
    WarpgroupMultiplyNarrow,
    WarpgroupMultiplyBytes,
    WarpgroupMultiplyBits,
}

/// For a sum that is the bits of an i32.
fn add_to_integer(sum: f32, product: f32) -> f32 {
    f32::from_bits(sum.to_bits().wrapping_add_signed(product as i32))
}

/// One thread's `copy_async` calls that have not arrived.
#[derive(Default)]
struct Copies {
    /// The group, the shared address and the data of each.
    pending: VecDeque<(usize, u32, Piece)>,
    committed_groups: usize,
}

struct State<'a> {
    global: &'a mut GlobalMemory,
    shared: SharedMemory,
    copies: Vec<Copies>,
    operands: [[u32; 6]; LANES],
    exchanged: [u32; LANES],
    matrix_rows: [[u32; 4]; LANES],
    products: Products,
}

/// Runs the blocks of one launch.
pub struct Multiprocessor<'a> {
    pub place: Cell<Place>,
    /// The running thread's way back to the scheduler.
    pub yielder: Cell<*const Yielder<(), Stop>>,
    /// The cause of a [`Stop::Fault`].
    pub fault: Cell<Fault>,
    has_warpgroups: bool,
    state: RefCell<State<'a>>,
}

/// Calls a method whose constant parameter is the size of an access.
macro_rules! sized {
    ($bytes:expr, $state:ident.$method:ident $arguments:tt) => {
        match $bytes {
            1 => $state.$method::<1> $arguments,
            2 => $state.$method::<2> $arguments,
            4 => $state.$method::<4> $arguments,
            8 => $state.$method::<8> $arguments,
            _ => $state.$method::<16> $arguments,
        }
    };
}

impl State<'_> {
    #[inline(always)]
    fn load<const BYTES: usize>(
        &mut self,
        space: Space,
        at: u64,
        access: Access,
        by: Actor,
    ) -> Checked<u128> {
        match space {
            Space::Shared => self.shared.load::<BYTES>(at, access, by),
            _ => self.global.load::<BYTES>(at, space == Space::ReadOnly),
        }
    }

    #[inline(always)]
    fn store<const BYTES: usize>(
        &mut self,
        space: Space,
        at: u64,
        access: Access,
        by: Actor,
        value: u128,
    ) -> Checked<()> {
        match space {
            Space::Shared => self.shared.store::<BYTES>(at, access, by, Piece::written::<BYTES>(value)),
            _ => self.global.store::<BYTES>(at, value),
        }
    }
}

impl<'a> Multiprocessor<'a> {
    pub fn new(kernel: &Entry, shape: Launch, global: &'a mut GlobalMemory) -> Self {
        Self {
            place: Cell::new(Place {
                threads: shape.threads,
                blocks: shape.blocks as u32,
                ..Place::default()
            }),
            yielder: Cell::new(std::ptr::null()),
            fault: Cell::default(),
            has_warpgroups: kernel.module.architecture == "sm_90a" && shape.threads.is_multiple_of(128),
            state: RefCell::new(State {
                global,
                shared: SharedMemory::new(shape.shared_bytes as usize),
                copies: (0..shape.threads).map(|_| Copies::default()).collect(),
                operands: [[0; 6]; LANES],
                exchanged: [0; LANES],
                matrix_rows: [[0; 4]; LANES],
                products: Products::new(),
            }),
        }
    }

    pub fn begin_block(&self, block: u32) {
        self.place.set(Place { block, ..self.place.get() });
        let mut state = self.state.borrow_mut();
        state.shared.begin_block();
        state.copies.iter_mut().for_each(|copies| copies.pending.clear());
    }

    /// Notes that every live warp has reached `sync_threads`.
    pub fn pass_barrier(&self) {
        self.state.borrow_mut().shared.races.sync_threads();
    }

    /// Does the operation at which every lane of `warp` has stopped.
    pub fn complete(&self, warp: usize, operation: Stop) -> Checked<()> {
        let State { shared, operands, exchanged, matrix_rows, products, .. } = &mut *self.state.borrow_mut();
        match operation {
            Stop::Exit | Stop::Fault | Stop::SyncThreads => {}
            Stop::SyncWarp => shared.races.sync_warp(warp),
            Stop::Exchange => *exchanged = std::array::from_fn(|lane| operands[lane][0]),
            Stop::LoadMatrices => {
                for (row, &[address, ..]) in matrix_rows.iter_mut().zip(&*operands) {
                    *row =
                        bytemuck::cast(shared.load::<16>(address.into(), Access::Load, Actor::warp(warp))?);
                }
            }
            Stop::Multiply => products.multiply_fragments(operands),
            Stop::MultiplyBytes => products.multiply_byte_fragments(operands),
            Stop::MultiplyBits => products.multiply_bit_fragments(operands),
            Stop::WarpgroupMultiply
            | Stop::WarpgroupMultiplyHeld
            | Stop::WarpgroupMultiplyNarrow
            | Stop::WarpgroupMultiplyBytes
            | Stop::WarpgroupMultiplyBits => {
                if !self.has_warpgroups {
                    return Err("a warpgroup product needs an sm_90a module and whole warpgroups".into());
                }
                let is_held =
                    matches!(operation, Stop::WarpgroupMultiplyHeld | Stop::WarpgroupMultiplyNarrow);
                let first_common = if is_held { 4 } else { 0 };
                if operands.iter().any(|lane| lane[first_common..] != operands[0][first_common..]) {
                    return Err("the lanes give different operands to a warpgroup product".into());
                }
                let a = match is_held {
                    true => fragment_rows(operands).0,
                    false => tile_rows(shared, warp, operands[0][0], warp % 4 * 16)?,
                };
                if operation == Stop::WarpgroupMultiplyNarrow {
                    return narrow_rows(shared, warp, operands[0][4]).map(|b| products.multiply(&a, &b));
                }
                let b = tile_rows::<128>(shared, warp, operands[0][4], 0)?;
                match operation {
                    Stop::WarpgroupMultiplyBytes => products.multiply_bytes(&a, &b),
                    Stop::WarpgroupMultiplyBits => products.count_common_bits(&a, &b),
                    _ => products.multiply(&a, &b),
                }
            }
        }
        Ok(())
    }

    /// `a` is in registers, or else its first word is an address. Zero bits are a zero under either `add`.
    fn warpgroup_product(
        &self,
        product: Stop,
        (a, b): ([u32; 4], u32),
        sums: &mut [f32],
        accumulate: bool,
        add: impl Fn(f32, f32) -> f32,
    ) {
        let lane = self.meet(product, [a[0], a[1], a[2], a[3], b, accumulate.into()]);
        let state = self.state.borrow();
        for (group, sums) in sums.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            for (sum, product) in sums.iter_mut().zip(state.products.fragment(lane, group)) {
                *sum = add(if accumulate { *sum } else { 0.0 }, product);
            }
        }
    }

    #[inline(always)]
    fn stop(&self, reason: Stop) {
        let yielder = self.yielder.get();
        // SAFETY: only a running thread gets here. It set its own yielder, which lives as long as it does,
        // when it began its block or last woke.
        unsafe { &*yielder }.suspend(reason);
        self.yielder.set(yielder);
    }

    /// Waits until the whole warp has done `operation`, and returns this thread's lane.
    #[inline(always)]
    fn meet(&self, operation: Stop, operands: [u32; 6]) -> usize {
        let lane = self.place.get().thread as usize % LANES;
        self.state.borrow_mut().operands[lane] = operands;
        self.stop(operation);
        lane
    }

    /// Does `work` for the running thread, which never wakes if that fails.
    #[inline(always)]
    fn checked<T>(&self, work: impl FnOnce(&mut State<'a>, u32) -> Checked<T>) -> T {
        let outcome = work(&mut self.state.borrow_mut(), self.place.get().thread);
        outcome.unwrap_or_else(|fault| {
            self.fault.set(fault);
            self.stop(Stop::Fault);
            unreachable!("a fault ends the launch")
        })
    }
}

impl Machine for Multiprocessor<'_> {
    fn place(&self) -> Place {
        self.place.get()
    }

    fn sync_threads(&self) {
        self.stop(Stop::SyncThreads);
    }

    fn sync_warp(&self) {
        self.stop(Stop::SyncWarp);
    }

    fn exchange(&self, value: u32) -> [u32; 32] {
        self.meet(Stop::Exchange, [value, 0, 0, 0, 0, 0]);
        self.state.borrow().exchanged
    }

    fn shared_base(&self) -> u32 {
        shared::BASE
    }

    fn load(&self, space: Space, address: u64, bytes: usize) -> [u32; 4] {
        bytemuck::cast(self.checked(|state, thread| {
            sized!(bytes, state.load(space, address, Access::Load, Actor::thread(thread)))
        }))
    }

    fn store(&self, space: Space, address: u64, bytes: usize, words: [u32; 4]) {
        let value = bytemuck::cast(words);
        self.checked(|state, thread| {
            sized!(bytes, state.store(space, address, Access::Store, Actor::thread(thread), value))
        });
    }

    fn atomic(&self, space: Space, address: u64, bytes: usize, update: Atomic, value: u64) -> u64 {
        self.checked(|state, thread| {
            let actor = Actor::thread(thread);
            let old = sized!(bytes, state.load(space, address, Access::Atomic, actor))? as u64;
            let width = u64::MAX >> (64 - 8 * bytes);
            let new = match update {
                Atomic::Add => old.wrapping_add(value),
                Atomic::Min => old.min(value),
                Atomic::Max => old.max(value),
                Atomic::Or => old | value,
                Atomic::Exchange => value,
                Atomic::CompareExchange { expected } if old == expected & width => value,
                Atomic::CompareExchange { .. } => old,
            };
            sized!(bytes, state.store(space, address, Access::Atomic, actor, new.into()))?;
            Ok(old)
        })
    }

    fn copy_async(&self, to: u32, from: u64) {
        self.checked(|state, thread| {
            let data = state.global.peek::<16>("asynchronous copy", from)?;
            let copies = &mut state.copies[thread as usize];
            copies.pending.push_back((copies.committed_groups, to, data));
            // The data may land at any moment from now, so the old value is gone and the new one not yet there.
            state.shared.store::<16>(
                to.into(),
                Access::Store,
                Actor::thread(thread),
                Piece { value: 0, marks: 0 },
            )
        });
    }

    fn commit_copies(&self) -> usize {
        let copies = &mut self.state.borrow_mut().copies[self.place.get().thread as usize];
        copies.committed_groups += 1;
        copies.committed_groups
    }

    fn wait_for_copies(&self, pending: usize) {
        self.checked(|state, thread| {
            let copies = &mut state.copies[thread as usize];
            let due = copies.committed_groups.saturating_sub(pending);
            while let Some((_, to, data)) = copies.pending.pop_front_if(|(group, ..)| *group < due) {
                state.shared.store::<16>(to.into(), Access::Store, Actor::thread(thread), data)?;
            }
            Ok(())
        });
    }

    fn load_matrices(&self, row: u32) -> [u32; 4] {
        let lane = self.meet(Stop::LoadMatrices, [row, 0, 0, 0, 0, 0]);
        matrix_fragment(&self.state.borrow().matrix_rows, lane)
    }

    fn multiply(&self, a: [u32; 4], b: [u32; 2], sums: [f32; 4]) -> [f32; 4] {
        let lane = self.meet(Stop::Multiply, [a[0], a[1], a[2], a[3], b[0], b[1]]);
        let products = self.state.borrow().products.fragment(lane, 0);
        std::array::from_fn(|index| sums[index] + products[index])
    }

    fn multiply_bytes(&self, a: [u32; 4], b: [u32; 2], sums: [i32; 4]) -> [i32; 4] {
        let lane = self.meet(Stop::MultiplyBytes, [a[0], a[1], a[2], a[3], b[0], b[1]]);
        let products = self.state.borrow().products.fragment(lane, 0);
        std::array::from_fn(|index| sums[index].wrapping_add(products[index] as i32))
    }

    fn multiply_bits(&self, a: [u32; 4], b: [u32; 2], sums: [u32; 4]) -> [u32; 4] {
        let lane = self.meet(Stop::MultiplyBits, [a[0], a[1], a[2], a[3], b[0], b[1]]);
        let products = self.state.borrow().products.fragment(lane, 0);
        std::array::from_fn(|index| sums[index].wrapping_add(products[index] as u32))
    }

    fn warpgroup_multiply_bytes(&self, a: u32, b: u32, sums: &mut [f32; 64], accumulate: bool) {
        self.warpgroup_product(
            Stop::WarpgroupMultiplyBytes,
            ([a, 0, 0, 0], b),
            sums,
            accumulate,
            add_to_integer,
        );
    }

    fn warpgroup_multiply_bits(&self, a: u32, b: u32, sums: &mut [f32; 64], accumulate: bool) {
        self.warpgroup_product(
            Stop::WarpgroupMultiplyBits,
            ([a, 0, 0, 0], b),
            sums,
            accumulate,
            add_to_integer,
        );
    }

    fn warpgroup_multiply(&self, a: u32, b: u32, sums: &mut [f32; 64], accumulate: bool) {
        self.warpgroup_product(Stop::WarpgroupMultiply, ([a, 0, 0, 0], b), sums, accumulate, f32::add);
    }

    fn warpgroup_multiply_held(&self, a: [u32; 4], b: u32, sums: &mut [f32; 64], accumulate: bool) {
        self.warpgroup_product(Stop::WarpgroupMultiplyHeld, (a, b), sums, accumulate, f32::add);
    }

    fn warpgroup_multiply_narrow(&self, a: [u32; 4], b: u32, sums: &mut [f32; 32], accumulate: bool) {
        self.warpgroup_product(Stop::WarpgroupMultiplyNarrow, (a, b), sums, accumulate, f32::add);
    }
}
