//! Places, exchanges, atomics and schedules.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_core::{Device, Result};
use warpnear_kernels::simt::{Atomic, thread, warp};
use warpnear_simulator::Simulator;

use crate::launch;

#[test]
fn lanes_exchange_values() -> Result<()> {
    launch(&Simulator::ampere().device(), Launch::new(3, 96), || {
        let (index, lane) = (thread::index() as u32, warp::lane_id());
        assert_eq!((thread::grid_dim_x(), thread::block_dim_x()), (3, 96));
        assert_eq!(warp::shuffle(index, 37), index - lane + 5);
        assert_eq!(warp::shuffle_xor(u64::from(index) << 30, 9), u64::from(index ^ 9) << 30);
        assert_eq!(warp::ballot(lane % 4 == 1), 0x2222_2222);
        assert_eq!(warp::match_any(lane / 8), 0xff << (lane / 8 * 8));
        assert_eq!(warp::reduce_min(index ^ 3), index - lane);
        assert_eq!(warp::inclusive_sum(lane), lane * (lane + 1) / 2);
        assert_eq!(warp::group_sum(lane as f32, 4), (lane / 4 * 16 + 6) as f32);
    })
}

#[test]
fn atomics_update_words_of_both_widths() -> Result<()> {
    let device = Simulator::ampere().device();
    let narrow = Buffer::from_slice(&device, &[u32::MAX, u32::MAX, 0, 0, 0, 9])?;
    let wide = Buffer::from_slice(&device, &[0u64, 0])?;
    launch(&device, Launch::new(2, 32), || {
        let (words, index) = (narrow.global(), thread::index() as u32);
        words.atomic(0u32, Atomic::Add, 1);
        words.atomic(1u32, Atomic::Min, index + 5);
        words.atomic(2u32, Atomic::Max, index);
        words.atomic(3u32, Atomic::Or, 1 << (index % 8));
        let won = words.atomic(4u32, Atomic::CompareExchange { expected: 0 }, index + 1) == 0;
        let first = words.atomic(5u32, Atomic::Exchange, 4) == 9;
        wide.global().atomic(0u32, Atomic::Add, (u64::from(won) << 32) + u64::from(first));
        wide.global().atomic(1u32, Atomic::Max, u64::from(index) << 40);
    })?;
    assert_eq!(narrow.read(0..4)?, [63, 5, 63, 0xff]);
    assert_eq!(wide.to_vec()?, [(1 << 32) + 1, 63 << 40]);
    Ok(())
}

/// Every thread of 8 blocks of 128, in the order in which they ran.
fn running_order(device: &Device) -> Result<Vec<u64>> {
    let (count, order) = (Buffer::<u32>::filled(device, 1, 0)?, Buffer::<u64>::unwritten(device, 1024)?);
    launch(device, Launch::new(8, 128), || {
        order.global().store(count.global().atomic(0u32, Atomic::Add, 1), thread::index());
    })?;
    order.to_vec()
}

#[test]
fn the_seed_decides_the_order_of_blocks_warps_and_lanes() -> Result<()> {
    let order = |seed| running_order(&Simulator::hopper().seed(seed).device());
    let (first, second) = (order(1)?, order(2)?);
    assert_eq!(first, order(1)?);
    for part in [|index: &u64| index / 128, |index: &u64| index / 32 % 4, |index: &u64| index % 32] {
        assert!(first.iter().map(part).ne(second.iter().map(part)));
    }
    Ok(())
}

#[test]
fn host_threads_share_a_card() {
    let device = Simulator::ampere().device();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for _ in 0..10 {
                    let mut order = running_order(&device).unwrap();
                    order.sort_unstable();
                    assert_eq!(order, Vec::from_iter(0..1024));
                }
            });
        }
    });
    assert_eq!(device.ledger().used(), 0);
}
