//! Each mistake is caught, and the same kernel without it passes.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_core::{Error, Result};
use warpnear_kernels::simt::thread::{sync_threads, thread_idx_x};
use warpnear_kernels::simt::tiles::{commit_copies, copy_async, wait_for_copies};
use warpnear_kernels::simt::{Atomic, Global, Shared, warp};
use warpnear_simulator::Simulator;

use crate::{assert_fault, launch};

const SEEDS: std::ops::Range<u64> = 0..8;
const ONE_WARP: Launch = Launch { blocks: 1, threads: 32, shared_bytes: 1024 };

/// Reverses 128 words twice through shared memory, without the barrier numbered `removed`.
fn reverse_twice(seed: u64, removed: Option<u32>) -> Result<Vec<u32>> {
    let device = Simulator::ampere().seed(seed).device();
    let out = Buffer::<u32>::unwritten(&device, 128)?;
    launch(&device, Launch::new(1, 128).shared(512), || {
        let (words, thread) = (Shared::<u32>::base(), thread_idx_x());
        let barrier = |number| (removed != Some(number)).then(sync_threads);
        let mut value = thread;
        for round in 0..2 {
            words.store(thread, value + 1000);
            barrier(2 * round);
            value = words.load(127 - thread);
            barrier(2 * round + 1);
        }
        out.global().store(thread, value);
    })?;
    out.to_vec()
}

#[test]
fn a_removed_barrier_is_caught_under_every_seed() {
    for seed in SEEDS {
        assert_eq!(reverse_twice(seed, None).unwrap(), Vec::from_iter(2000..2128));
        assert_fault(reverse_twice(seed, Some(0)), &["probe", "thread", "shared address", "barrier"]);
        assert_fault(reverse_twice(seed, Some(1)), &["a race with the"]);
        assert_fault(reverse_twice(seed, Some(2)), &["a race with the"]);
    }
}

#[test]
fn a_removed_barrier_in_global_memory_gives_a_wrong_result() -> Result<()> {
    let all_saw_the_store = |seed, barrier: bool| -> Result<bool> {
        let device = Simulator::ampere().seed(seed).device();
        let (words, seen) = (Buffer::<u32>::filled(&device, 64, 0)?, Buffer::<u32>::unwritten(&device, 64)?);
        launch(&device, Launch::new(1, 64), || {
            words.global().store(thread_idx_x(), 1);
            barrier.then(sync_threads);
            seen.global().store(thread_idx_x(), words.global().load(63 - thread_idx_x()));
        })?;
        Ok(seen.to_vec()? == [1; 64])
    };
    for seed in SEEDS {
        assert!(all_saw_the_store(seed, true)? && !all_saw_the_store(seed, false)?);
    }
    Ok(())
}

#[test]
fn sync_warp_orders_a_warp_but_a_shuffle_does_not() {
    let swap = |threads: u32, between: fn()| {
        launch(&Simulator::ampere().device(), Launch { threads, ..ONE_WARP }, || {
            Shared::<u32>::base().store(thread_idx_x(), 1);
            between();
            Shared::<u32>::base().load(threads - 1 - thread_idx_x());
        })
    };
    swap(32, warp::sync_warp).unwrap();
    assert_fault(swap(32, || _ = warp::shuffle(0u32, 0)), &["a race with the store"]);
    assert_fault(swap(64, warp::sync_warp), &["barrier"]);
}

#[test]
fn atomics_equal_stores_and_separate_bytes_do_not_race() {
    let after_zeroing = |body: fn(Shared<u32>)| {
        launch(&Simulator::ampere().device(), Launch { threads: 64, ..ONE_WARP }, || {
            Shared::<u32>::base().store(thread_idx_x(), 0);
            sync_threads();
            body(Shared::base());
        })
    };
    after_zeroing(|words| _ = words.atomic(0u32, Atomic::Add, 1)).unwrap();
    after_zeroing(|words| words.store(0u32, 1)).unwrap();
    after_zeroing(|words| {
        words.cast::<u8>().store(thread_idx_x(), thread_idx_x() as u8);
        assert_eq!(words.cast::<u8>().load(thread_idx_x()), thread_idx_x() as u8);
    })
    .unwrap();
    assert_fault(after_zeroing(|words| words.store(0u32, thread_idx_x())), &["a race with the store"]);
    let overwritten = after_zeroing(|words| {
        words.load(0u32);
        warp::sync_warp();
        (thread_idx_x() == 0).then(|| words.store(0u32, 1));
    });
    assert_fault(overwritten, &["a race"]);
    let mixed = after_zeroing(|words| _ = words.load(words.atomic(0u32, Atomic::Or, 0)));
    assert_fault(mixed, &["a race"]);
}

#[test]
fn accesses_out_of_bounds_are_caught() -> Result<()> {
    let device = Simulator::ampere().device();
    let (short, _neighbour) =
        (Buffer::<u32>::filled(&device, 31, 0)?, Buffer::<u32>::filled(&device, 64, 0)?);
    let words = short.global();
    let address = format!("{:#x}", words.offset(31u32).address());
    let load = launch(&device, ONE_WARP, || _ = words.load(thread_idx_x()));
    assert_fault(
        load,
        &["probe", "block 0, thread 31", "load", &address, "out of bounds, at byte 124 of 124"],
    );
    assert_fault(launch(&device, ONE_WARP, || words.store(thread_idx_x(), 0)), &["store", "out of bounds"]);
    let before = Global::<u32>::at(words.address() - 4);
    assert_fault(launch(&device, ONE_WARP, || _ = before.load(0u32)), &["at byte -4"]);
    assert_fault(launch(&device, ONE_WARP, || _ = Global::<u32>::NULL.load(0u32)), &["out of bounds"]);
    let shared = launch(&device, ONE_WARP, || Shared::<u32>::base().store(225 + thread_idx_x(), 0));
    assert_fault(shared, &["thread 31", "shared address", "out of bounds"]);
    launch(&device, ONE_WARP, || _ = words.load(thread_idx_x() % 31))
}

#[test]
fn misaligned_and_freed_addresses_are_caught() -> Result<()> {
    let device = Simulator::ampere().device();
    let buffer = Buffer::<u32>::filled(&device, 64, 0)?;
    let words = buffer.global();
    assert_eq!(words.address() % 256, 0);
    let global = launch(&device, ONE_WARP, || _ = words.offset(2u32).cast::<[u32; 4]>().load(0u32));
    assert_fault(global, &["16 bytes", "misaligned"]);
    let shared = launch(&device, ONE_WARP, || Shared::<u8>::base().offset(2u32).cast().store(0u32, 0u32));
    assert_fault(shared, &["shared", "misaligned"]);
    drop(buffer);
    let _successor = Buffer::<u32>::filled(&device, 64, 0)?;
    assert_fault(launch(&device, ONE_WARP, || _ = words.load(0u32)), &["freed"]);
    Ok(())
}

#[test]
fn reads_of_unwritten_memory_are_caught() -> Result<()> {
    let device = Simulator::ampere().device();
    let mut buffer = Buffer::<u32>::unwritten(&device, 32)?;
    buffer.write(0, &[7; 31])?;
    let words = buffer.global();
    assert_fault(launch(&device, ONE_WARP, || _ = words.read(thread_idx_x())), &["thread 31", "unwritten"]);
    assert_fault(launch(&device, ONE_WARP, || _ = words.cast::<u64>().load(15u32)), &["unwritten"]);
    assert_fault(launch(&device, ONE_WARP, || _ = words.atomic(31u32, Atomic::Add, 1)), &["unwritten"]);
    assert_fault(buffer.to_vec(), &["download", "unwritten at byte 124"]);

    let mut copy = Buffer::<u32>::filled(&device, 32, 0)?;
    copy.copy_from(0, &buffer, 0..32)?;
    assert_eq!(copy.read(0..31)?, [7; 31]);
    assert_fault(copy.to_vec(), &["unwritten"]);
    Ok(())
}

#[test]
fn a_block_does_not_inherit_shared_memory() -> Result<()> {
    let device = Simulator::ampere().device();
    let turns = Buffer::<u32>::filled(&device, 1, 0)?;
    let outcome = launch(&device, Launch { blocks: 2, ..ONE_WARP }, || {
        match turns.global().atomic(0u32, Atomic::Add, 1) < 32 {
            true => Shared::<u32>::base().store(thread_idx_x(), 1),
            false => _ = Shared::<u32>::base().load(thread_idx_x()),
        }
    });
    assert_fault(outcome, &["shared", "unwritten"]);
    Ok(())
}

#[test]
fn an_asynchronous_copy_arrives_at_its_wait_with_its_marks() -> Result<()> {
    let device = Simulator::ampere().device();
    let mut source = Buffer::<u32>::unwritten(&device, 8)?;
    source.write(0, &[5; 7])?;
    let read_after = |wait: fn(), word: u32| {
        launch(&device, ONE_WARP, || {
            let own = Shared::<[u32; 4]>::base().offset(2 * thread_idx_x());
            for piece in 0..2u32 {
                own.store(piece, [0; 4]);
                copy_async(own.offset(piece), source.global().cast().offset(piece));
                commit_copies();
            }
            wait();
            assert_eq!(own.cast::<u32>().load(word), 5);
        })
    };
    assert_fault(read_after(wait_for_copies::<2>, 0), &["unwritten"]);
    read_after(wait_for_copies::<1>, 3)?;
    assert_fault(read_after(wait_for_copies::<1>, 4), &["unwritten"]);
    read_after(wait_for_copies::<0>, 6)?;
    assert_fault(read_after(wait_for_copies::<0>, 7), &["unwritten"]);
    Ok(())
}

#[test]
fn memory_is_not_both_written_and_read_only_in_one_launch() -> Result<()> {
    let device = Simulator::ampere().device();
    let buffer = Buffer::<u32>::filled(&device, 32, 0)?;
    let words = buffer.global();
    let (read, write) = (|| _ = words.read(thread_idx_x()), || words.store(thread_idx_x(), 1));
    assert_fault(launch(&device, ONE_WARP, || _ = (read(), write())), &["store", "read-only"]);
    assert_fault(launch(&device, ONE_WARP, || _ = (write(), read())), &["read-only load", "written"]);
    launch(&device, ONE_WARP, read)?;
    launch(&device, ONE_WARP, write)?;
    launch(&device, ONE_WARP, read)
}

#[test]
fn only_whole_warps_may_miss_a_barrier() {
    let below = |threads: u32, operation: fn()| {
        let body = || _ = (thread_idx_x() < threads).then(operation);
        launch(&Simulator::ampere().device(), Launch::new(2, 96), body)
    };
    below(64, sync_threads).unwrap();
    assert_fault(below(48, sync_threads), &["diverged", "SyncThreads", "Exit"]);
    assert_fault(below(1, || _ = warp::ballot(true)), &["diverged", "Exchange"]);
}

#[test]
fn a_panic_is_an_error_and_the_device_lives_on() -> Result<()> {
    let device = Simulator::ampere().device();
    let outcome = launch(&device, Launch::new(1, 64), || {
        sync_threads();
        assert!(thread_idx_x() != 40, "forty is {}", thread_idx_x());
        sync_threads();
    });
    assert_fault(outcome, &["probe", "thread 40", "panicked", "forty is 40"]);
    launch(&device, Launch::new(1, 64), sync_threads)
}

#[test]
fn the_memory_limit_counts_live_allocations() -> Result<()> {
    let device = Simulator::ampere().memory_limit(1000).device();
    let first = Buffer::<u8>::unwritten(&device, 600)?;
    assert!(matches!(Buffer::<u8>::unwritten(&device, 401), Err(Error::OutOfMemory { bytes: 401, .. })));
    drop(first);
    Buffer::<u8>::unwritten(&device, 1000).map(drop)
}
