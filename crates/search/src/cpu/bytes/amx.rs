//! Products of bytes by AMX, whose tiles take 16 queries by a group of rows. Both lie as a tile reads them.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::sync::LazyLock;

use super::{ByteQueries, ByteRows, LANES, Lanes, Words};

/// A tile has this many queries, and this many words of each.
const TILE: usize = 16;

/// Of two tiles of queries by two groups.
type Sums = [[[Lanes<i32>; TILE]; 2]; 2];

/// Whether the processor has tiles of bytes, and the system lets this process use them.
pub(super) fn is_usable() -> bool {
    static IS_USABLE: LazyLock<bool> = LazyLock::new(|| {
        const TILES_OF_BYTES: u32 = 0b11 << 24;
        __cpuid_count(7, 0).edx & TILES_OF_BYTES == TILES_OF_BYTES && is_granted()
    });
    *IS_USABLE
}

#[cfg(target_os = "linux")]
fn is_granted() -> bool {
    const REQUEST_STATE: libc::c_long = 0x1023;
    const TILE_DATA: libc::c_long = 18;
    // SAFETY: this only asks the kernel to keep the tiles' state for each thread that uses them.
    unsafe { libc::syscall(libc::SYS_arch_prctl, REQUEST_STATE, TILE_DATA) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn is_granted() -> bool {
    false
}

/// Whether the queries fill a tile.
pub(super) fn suits(queries: &ByteQueries, dim: usize) -> bool {
    queries.roundings.len() >= TILE && dim.div_ceil(4) >= TILE
}

/// The words of two tiles of queries, which are `stride` apart, and of two groups.
#[derive(Clone, Copy)]
struct Step<'a> {
    queries: [&'a [u32]; 2],
    stride: usize,
    groups: [&'a [Words; TILE]; 2],
}

trait Tiles {
    fn clear(&mut self);
    fn add(&mut self, step: Step<'_>);
    fn store(&mut self, sums: &mut Sums);
}

/// This thread's registers, while they are set up. 0 to 3 hold sums, 4 and 5 queries, and 6 and 7 rows.
struct Registers(());

impl Registers {
    /// # Safety
    ///
    /// AMX [is usable](is_usable).
    #[inline(always)]
    unsafe fn new() -> Self {
        // The first palette, then each tile's bytes in a line, and then its lines.
        let mut shapes = [0u8; 64];
        shapes[0] = 1;
        for tile in 0..8 {
            (shapes[16 + 2 * tile], shapes[48 + tile]) = (size_of::<Words>() as u8, TILE as u8);
        }
        // SAFETY: it reads those 64 bytes. Compiled code keeps nothing in tiles.
        unsafe { asm!("ldtilecfg [{}]", in(reg) shapes.as_ptr(), options(nostack, readonly)) };
        Self(())
    }
}

impl Drop for Registers {
    fn drop(&mut self) {
        // SAFETY: the tiles are set up. Releasing them spares the system saving them.
        unsafe { asm!("tilerelease", options(nostack, nomem)) };
    }
}

impl Tiles for Registers {
    #[inline(always)]
    fn clear(&mut self) {
        // SAFETY: the tiles are set up.
        unsafe {
            asm!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3", options(nostack, nomem))
        };
    }

    #[inline(always)]
    fn add(&mut self, Step { queries, stride, groups }: Step<'_>) {
        assert!(queries.iter().all(|words| words.len() >= (TILE - 1) * stride + TILE));
        // SAFETY: the tiles are set up, and each load is of 16 lines within its slice.
        unsafe {
            asm!(
                "tileloadd tmm4, [{first} + {stride}]",
                "tileloadd tmm6, [{left} + {line}]",
                "tdpbusd tmm0, tmm4, tmm6",
                "tileloadd tmm7, [{right} + {line}]",
                "tdpbusd tmm1, tmm4, tmm7",
                "tileloadd tmm5, [{second} + {stride}]",
                "tdpbusd tmm2, tmm5, tmm6",
                "tdpbusd tmm3, tmm5, tmm7",
                first = in(reg) queries[0].as_ptr(),
                second = in(reg) queries[1].as_ptr(),
                left = in(reg) groups[0].as_ptr(),
                right = in(reg) groups[1].as_ptr(),
                stride = in(reg) stride * size_of::<u32>(),
                line = in(reg) size_of::<Words>(),
                options(nostack, readonly),
            );
        }
    }

    #[inline(always)]
    fn store(&mut self, sums: &mut Sums) {
        // SAFETY: the tiles are set up, and `sums` has 1,024 bytes for each.
        unsafe {
            asm!(
                "tilestored [{sums} + {line}], tmm0",
                "tilestored [{sums} + {line} + 1024], tmm1",
                "tilestored [{sums} + {line} + 2048], tmm2",
                "tilestored [{sums} + {line} + 3072], tmm3",
                sums = in(reg) sums.as_mut_ptr(),
                line = in(reg) size_of::<Lanes<i32>>(),
                options(nostack),
            );
        }
    }
}

/// # Safety
///
/// AMX [is usable](is_usable).
#[target_feature(enable = "avx512vnni")]
pub(super) unsafe fn multiply_all(queries: &ByteQueries, rows: &ByteRows, dim: usize, bounds: &mut [f32]) {
    // SAFETY: the caller says so.
    multiply(&mut unsafe { Registers::new() }, queries, rows, dim, bounds);
}

/// Where queries, groups or words do not fill their last tiles, those overlap the ones before.
#[inline(always)]
fn multiply(tiles: &mut impl Tiles, queries: &ByteQueries, rows: &ByteRows, dim: usize, bounds: &mut [f32]) {
    let (count, words, stride) = (queries.roundings.len(), dim.div_ceil(4), 4 * dim.div_ceil(LANES));
    let (mut sums, mut ends) = (Sums::default(), [[Words::default(); TILE]; 2]);
    for first_query in (0..count).step_by(2 * TILE) {
        let firsts = [first_query.min(count - TILE), (first_query + TILE).min(count - TILE)];
        let own = |word: usize| firsts.map(|first| &queries.words.as_flattened()[first * stride + word..]);
        for first_group in (0..rows.groups.len()).step_by(2) {
            let groups = [first_group, (first_group + 1).min(rows.groups.len() - 1)];
            let [(left, left_end), (right, right_end)] =
                groups.map(|group| rows.words[group * words..][..words].as_chunks::<TILE>());
            // The words that have been counted meet zeros.
            ends[0][TILE - left_end.len()..].copy_from_slice(left_end);
            ends[1][TILE - right_end.len()..].copy_from_slice(right_end);
            tiles.clear();
            for (step, (left, right)) in left.iter().zip(right).enumerate() {
                tiles.add(Step { queries: own(step * TILE), stride, groups: [left, right] });
            }
            if !left_end.is_empty() {
                tiles.add(Step { queries: own(words - TILE), stride, groups: ends.each_ref() });
            }
            tiles.store(&mut sums);
            for (sums, first) in sums.iter().zip(firsts) {
                for (sums, group) in sums.iter().zip(groups) {
                    write_bounds(sums, (queries, first), (rows, group), bounds);
                }
            }
        }
    }
}

#[inline(always)]
fn write_bounds(
    sums: &[Lanes<i32>; TILE],
    (queries, first): (&ByteQueries, usize),
    (rows, group): (&ByteRows, usize),
    bounds: &mut [f32],
) {
    let (terms, held) = (rows.groups[group], LANES.min(rows.count - group * LANES));
    for (number, (sums, query)) in sums.iter().zip(&queries.roundings[first..]).enumerate() {
        let mut own = [0.0; LANES];
        for (lane, own) in own.iter_mut().enumerate() {
            let sum = sums.0[lane].wrapping_add(terms.start.0[lane]) as f32;
            let bound =
                query.length.mul_add(terms.residue.0[lane], query.residue.mul_add(terms.reach.0[lane], sum));
            *own = bound * terms.step.0[lane] * query.step;
        }
        let to = &mut bounds[(first + number) * rows.count + group * LANES..];
        // A copy of a fixed length is one instruction.
        if held == LANES {
            to[..LANES].copy_from_slice(&own)
        } else {
            to[..held].copy_from_slice(&own[..held])
        }
    }
}

/// Few processors have the instructions, so the walk over tiles is also tried on a model of them.
#[cfg(test)]
mod model {
    use super::super::{TILED_SHAPES, Unit, assert_close_bounds};
    use super::*;

    impl Tiles for Sums {
        fn clear(&mut self) {
            *self = Self::default();
        }

        fn add(&mut self, step: Step<'_>) {
            for at in 0..4 * TILE * LANES * TILE {
                let [word, lane, query, group, tile] =
                    [at % 16, at >> 4 & 15, at >> 8 & 15, at >> 12 & 1, at >> 13];
                let own = step.queries[tile][query * step.stride + word].to_le_bytes();
                let pairs = own.into_iter().zip(step.groups[group][word].0[lane].to_le_bytes());
                self[tile][group][query].0[lane] +=
                    pairs.map(|(a, b)| i32::from(a) * i32::from(b as i8)).sum::<i32>();
            }
        }

        fn store(&mut self, sums: &mut Sums) {
            *sums = *self;
        }
    }

    #[test]
    fn bounds_the_plain_product_closely() {
        for unit in Unit::all() {
            assert_close_bounds(unit, &TILED_SHAPES, |queries, rows, dim, bounds| {
                multiply(&mut Sums::default(), queries, rows, dim, bounds);
            });
        }
    }
}
