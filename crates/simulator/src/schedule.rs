//! Runs a launch: a coroutine for each thread of a block, woken in a seeded order.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use corosensei::{Coroutine, CoroutineResult, Yielder};
use rand::RngCore;
use rand::seq::SliceRandom;
use warpnear_core::internal::Launch;
use warpnear_kernels::kernel::Entry;
use warpnear_kernels::simt::host::{Place, run_on};

use crate::global::GlobalMemory;
use crate::machine::{Multiprocessor, Stop};
use crate::stack::ThreadStack;
use crate::{Checked, LANES};

pub type Random = rand_chacha::ChaCha8Rng;

/// The threads of a block. Each runs the kernel again for every block.
struct Threads<'a, 'memory> {
    machine: &'a Multiprocessor<'memory>,
    coroutines: Vec<Coroutine<(), Stop, (), ThreadStack>>,
}

/// Runs every block, or up to the first fault.
///
/// # Safety
///
/// `job` must point to the kernel's job type.
pub unsafe fn run(
    kernel: &Entry,
    shape: Launch,
    job: *const (),
    memory: &mut GlobalMemory,
    random: &mut Random,
) -> Checked<()> {
    let body = kernel.body.ok_or("the kernel has no body for the host")?;
    let machine = &Multiprocessor::new(kernel, shape, memory);
    let mut threads = Threads { machine, coroutines: Vec::with_capacity(shape.threads as usize) };
    for thread in 0..shape.threads as usize {
        let stack = ThreadStack::take(thread).map_err(|error| format!("no stack for a thread: {error}"))?;
        let main = move |yielder: &Yielder<(), Stop>, ()| loop {
            machine.yielder.set(yielder);
            // SAFETY: the caller vouches for the job.
            unsafe { body(job) };
            yielder.suspend(Stop::Exit);
        };
        // SAFETY: `threads` drops the coroutine before `machine`, which is all that it borrows.
        threads.coroutines.push(unsafe { Coroutine::with_stack_unchecked(stack, main) });
    }

    let mut blocks = Vec::from_iter(0..shape.blocks as u32);
    blocks.shuffle(random);
    let run_blocks = || blocks.iter().try_for_each(|&block| threads.run_block(block, random));
    let outcome = run_on(machine, || catch_unwind(AssertUnwindSafe(run_blocks)));
    let Place { block, thread, .. } = machine.place.get();
    outcome
        .unwrap_or_else(|panic| Err(format!("thread {thread}: panicked: {}", message(&*panic)).into()))
        .map_err(|fault| format!("block {block}, {fault}").into())
}

fn message(panic: &dyn Any) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

impl Threads<'_, '_> {
    fn run_block(&mut self, block: u32, random: &mut Random) -> Checked<()> {
        self.machine.begin_block(block);
        let mut live = Vec::from_iter(0..self.coroutines.len() / LANES);
        while !live.is_empty() {
            live.shuffle(random);
            for index in (0..live.len()).rev() {
                if self.run_warp(live[index], random)? == Stop::Exit {
                    live.swap_remove(index);
                }
            }
            self.machine.pass_barrier();
        }
        Ok(())
    }

    /// Runs a warp until it exits or reaches `sync_threads`: as far ahead of the others as it can ever be.
    fn run_warp(&mut self, warp: usize, random: &mut Random) -> Checked<Stop> {
        loop {
            // An odd step visits every lane once.
            let draw = random.next_u32() as usize;
            let thread_at = |turn: usize| warp * LANES + ((draw >> 8) + turn * ((draw % LANES) | 1)) % LANES;
            let stop = self.run_thread(thread_at(0))?;
            for thread in (1..LANES).map(thread_at) {
                let other = self.run_thread(thread)?;
                if other != stop {
                    return Err(format!(
                        "thread {thread}: the warp has diverged: it is at {other:?} while thread {} is at {stop:?}",
                        thread_at(0)
                    ).into());
                }
            }
            if matches!(stop, Stop::Exit | Stop::SyncThreads) {
                return Ok(stop);
            }
            self.machine
                .complete(warp, stop)
                .map_err(|fault| format!("warp {warp}, at {stop:?}: {fault}"))?;
        }
    }

    #[inline(always)]
    fn run_thread(&mut self, thread: usize) -> Checked<Stop> {
        self.machine.place.set(Place { thread: thread as u32, ..self.machine.place.get() });
        match self.coroutines[thread].resume(()) {
            CoroutineResult::Yield(Stop::Fault) => {
                Err(format!("thread {thread}: {}", self.machine.fault.take()).into())
            }
            CoroutineResult::Yield(stop) => Ok(stop),
            CoroutineResult::Return(()) => unreachable!("a thread waits for another block"),
        }
    }
}

impl Drop for Threads<'_, '_> {
    fn drop(&mut self) {
        for mut coroutine in self.coroutines.drain(..) {
            // SAFETY: device code owns nothing that needs dropping, and no thread stops with a borrow of the
            // machine's state.
            unsafe { coroutine.force_reset() };
            coroutine.into_stack().give_back();
        }
    }
}
