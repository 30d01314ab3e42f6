//! The matrix instructions against plain products. Small whole numbers make every sum exact.

use half::f16;
use rand::{Rng, SeedableRng};
use warpnear_core::Result;
use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::simt::thread::{block_share, sync_threads};
use warpnear_kernels::simt::tiles::{self, warpgroup};
use warpnear_kernels::simt::{Global, Shared, warp};
use warpnear_simulator::Simulator;

use crate::{assert_fault, launch};

type Tile = Shared<[u32; 4]>;

fn halves(count: usize, seed: u64) -> Vec<f16> {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| f16::from(random.random_range(-9..=9i8))).collect()
}

/// `a × bᵀ`, for rows of `depth`.
fn plain_product(a: &[f16], b: &[f16], depth: usize) -> Vec<f32> {
    let dot =
        |left: &[f16], right: &[f16]| left.iter().zip(right).map(|(x, y)| x.to_f32() * y.to_f32()).sum();
    a.chunks(depth).flat_map(|left| b.chunks(depth).map(move |right| dot(left, right))).collect()
}

/// Stores a lane's four sums of the 16×8 tile at `corner`, in a matrix of `columns`.
fn store_fragment(corner: Global<f32>, columns: u32, sums: &[f32]) {
    let (group, pair) = (warp::lane_id() / 4, warp::lane_id() % 4 * 2);
    for (&sum, (down, right)) in sums.iter().zip([(0, 0), (0, 1), (8, 0), (8, 1)]) {
        corner.store((group + down) * columns + pair + right, sum);
    }
}

#[test]
fn a_warp_multiplies_fragments_that_it_loads_by_hand() -> Result<()> {
    let device = Simulator::ampere().device();
    let (a, b) = (halves(16 * 16, 1), halves(8 * 16, 2));
    let (a_halves, b_halves) = (Buffer::from_slice(&device, &a)?, Buffer::from_slice(&device, &b)?);
    let out = Buffer::<f32>::unwritten(&device, 16 * 8)?;
    launch(&device, Launch::new(1, 32), || {
        let (group, pair) = (warp::lane_id() / 4, warp::lane_id() % 4 * 2);
        let register = |from: &Buffer<f16>, (down, right): (u32, u32)| {
            from.global().offset((group + down) * 16 + pair + right).cast::<u32>().load(0u32)
        };
        let a = [(0, 0), (8, 0), (0, 8), (8, 8)].map(|place| register(&a_halves, place));
        let b = [(0, 0), (0, 8)].map(|place| register(&b_halves, place));
        store_fragment(out.global(), 8, &tiles::multiply(a, b, [0.5; 4]));
    })?;
    assert_eq!(out.to_vec()?, Vec::from_iter(plain_product(&a, &b, 16).iter().map(|sum| sum + 0.5)));
    Ok(())
}

#[test]
fn a_warp_counts_the_bits_that_rows_have_in_common() -> Result<()> {
    let (device, mut random) = (Simulator::ampere().device(), rand_chacha::ChaCha8Rng::seed_from_u64(1));
    let [a, b] = [16, 8].map(|rows| Vec::from_iter((0..rows * 8).map(|_| random.random::<u32>())));
    let (a_words, b_words) = (Buffer::from_slice(&device, &a)?, Buffer::from_slice(&device, &b)?);
    let out = Buffer::<f32>::unwritten(&device, 16 * 8)?;
    launch(&device, Launch::new(1, 32), || {
        let register = |from: &Buffer<u32>, (down, right): (u32, u32)| {
            from.global().load((warp::lane_id() / 4 + down) * 8 + warp::lane_id() % 4 + right)
        };
        let a = [(0, 0), (8, 0), (0, 4), (8, 4)].map(|place| register(&a_words, place));
        let b = [(0, 0), (0, 4)].map(|place| register(&b_words, place));
        store_fragment(out.global(), 8, &tiles::multiply_bits(a, b, [f32::from_bits(7); 4]));
    })?;
    let common =
        |left: &[u32], right: &[u32]| left.iter().zip(right).map(|(x, y)| (x & y).count_ones()).sum::<u32>();
    let due = a.chunks(8).flat_map(|left| b.chunks(8).map(move |right| 7 + common(left, right)));
    assert!(out.to_vec()?.into_iter().map(f32::to_bits).eq(due));
    Ok(())
}

/// Copies rows of 64 halves into a swizzled tile, by the whole block.
fn load_tile(tile: Tile, from: &Buffer<f16>) {
    for index in block_share(from.len() as u32 / 8) {
        tiles::copy_async(swizzled(tile, index / 8, index % 8), from.global().cast().offset(index));
    }
    tiles::commit_copies();
    tiles::wait_for_copies::<0>();
    warpgroup::publish_shared();
    sync_threads();
}

fn swizzled(tile: Tile, row: u32, piece: u32) -> Tile {
    tile.offset(row * 8 + (piece ^ (row % 8)))
}

/// Checks a product of 128×64 and 128×64 halves, of which `multiply` gives each of 8 warps 16 rows.
fn check_tile_product(simulator: Simulator, multiply: fn(Tile, Tile) -> [f32; 64]) -> Result<()> {
    let device = simulator.device();
    let (a, b) = (halves(128 * 64, 3), halves(128 * 64, 4));
    let (a_halves, b_halves) = (Buffer::from_slice(&device, &a)?, Buffer::from_slice(&device, &b)?);
    let out = Buffer::<f32>::unwritten(&device, 128 * 128)?;
    launch(&device, Launch::new(1, 256).shared(2 * 128 * 128), || {
        let (a_tile, b_tile) = (Shared::base(), Shared::base().offset(128 * 8u32));
        load_tile(a_tile, &a_halves);
        load_tile(b_tile, &b_halves);
        for (group, sums) in (0..).zip(multiply(a_tile, b_tile).chunks(4)) {
            store_fragment(out.global().offset(warp::warp_id() * 16 * 128 + group * 8), 128, sums);
        }
    })?;
    assert_eq!(out.to_vec()?, plain_product(&a, &b, 64));
    Ok(())
}

#[test]
fn warps_multiply_matrices_from_shared_memory() -> Result<()> {
    check_tile_product(Simulator::ampere(), |a, b| {
        let (lane, mut sums) = (warp::lane_id(), [[0.0; 4]; 16]);
        for step in 0..4 {
            let a = tiles::load_matrices(swizzled(a, warp::warp_id() * 16 + lane % 16, 2 * step + lane / 16));
            for (pair, sums) in (0..).zip(sums.chunks_mut(2)) {
                let row = pair * 16 + lane / 16 * 8 + lane % 8;
                let b = tiles::load_matrices(swizzled(b, row, 2 * step + lane / 8 % 2));
                sums[0] = tiles::multiply(a, [b[0], b[1]], sums[0]);
                sums[1] = tiles::multiply(a, [b[2], b[3]], sums[1]);
            }
        }
        bytemuck::cast(sums)
    })
}

fn multiply_by_warpgroups(a: Tile, b: Tile) -> [f32; 64] {
    let (a, mut sums) = (a.offset(warp::warp_id() / 4 * 64 * 8), [f32::NAN; 64]);
    warpgroup::begin_products::<0>();
    for step in 0..4u32 {
        warpgroup::multiply(a.offset(2 * step).cast(), b.offset(2 * step).cast(), &mut sums, step > 0);
    }
    warpgroup::finish_products();
    sums
}

#[test]
fn warpgroups_multiply_swizzled_tiles() -> Result<()> {
    check_tile_product(Simulator::hopper(), multiply_by_warpgroups)
}

#[test]
fn warpgroups_multiply_signed_bytes() -> Result<()> {
    let (device, mut random) = (Simulator::hopper().device(), rand_chacha::ChaCha8Rng::seed_from_u64(2));
    let [a, b] = [64, 128].map(|rows| Vec::from_iter((0..rows * 128).map(|_| random.random::<i8>())));
    let upload = |bytes: &[i8]| Buffer::from_slice(&device, &bytemuck::pod_collect_to_vec::<i8, f16>(bytes));
    let (a_pairs, b_pairs, out) = (upload(&a)?, upload(&b)?, Buffer::<f32>::unwritten(&device, 64 * 128)?);
    launch(&device, Launch::new(1, 128).shared(2 * 128 * 128), || {
        let (a, b, mut sums) = (Shared::base(), Shared::base().offset(128 * 8u32), [f32::NAN; 64]);
        load_tile(a, &a_pairs);
        load_tile(b, &b_pairs);
        for step in 0..4u32 {
            warpgroup::multiply_bytes(
                a.offset(2 * step).cast(),
                b.offset(2 * step).cast(),
                &mut sums,
                step > 0,
            );
        }
        for (group, sums) in (0..).zip(sums.chunks(4)) {
            store_fragment(out.global().offset(warp::warp_id() * 16 * 128 + group * 8), 128, sums);
        }
    })?;
    let dot = |left: &[i8], right: &[i8]| {
        left.iter().zip(right).map(|(&x, &y)| i32::from(x) * i32::from(y)).sum::<i32>()
    };
    let due = a.chunks(128).flat_map(|left| b.chunks(128).map(move |right| dot(left, right)));
    assert!(out.to_vec()?.into_iter().map(|sum| sum.to_bits() as i32).eq(due));
    Ok(())
}

#[test]
fn a_warpgroup_product_needs_hopper_and_aligned_tiles() {
    assert_fault(check_tile_product(Simulator::ampere(), multiply_by_warpgroups), &["sm_90a"]);
    let shifted = check_tile_product(Simulator::hopper(), |a, b| multiply_by_warpgroups(a.offset(8u32), b));
    assert_fault(shifted, &["misaligned"]);
}
