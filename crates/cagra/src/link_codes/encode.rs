//! Encoding links.

use bytemuck::cast_slice;
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::internal::cpu::isa::{BLOCK_ROWS, Isa};

use super::blocks::Run;
use super::rotation::{FRACTIONS, Rotated};
use crate::codes::widen_codes;

/// How many links ahead of the one being encoded are on their way from memory.
const LEAD: usize = 3;

/// One thread's buffers.
#[derive(Default)]
pub(super) struct Encoder {
    missing: Vec<u32>,
    wide: Vec<i16>,
    bits: Vec<u32>,
    floats: Vec<f32>,
    rotated: [Vec<i16>; 2],
}

impl Encoder {
    /// Has a run hold just these `links`, which are padded. They lead from the `origin`: some codes, and their row if any.
    #[inline(always)]
    pub fn follow(
        &mut self,
        isa: Isa,
        rotated: Rotated<'_>,
        origin: (&[u32], Option<u32>),
        links: &[u32],
        run: &mut Run<'_>,
    ) {
        let Self { missing, wide, bits, floats, rotated: [own_room, other_room] } = self;
        missing.clear();
        // These tests have no branch, so they are vectorised.
        let has = |all: &[u32], link: u32| all.iter().fold(false, |found, &other| found | (other == link));
        let blocks = (0..run.slots()).step_by(BLOCK_ROWS);
        for slot in blocks.clone() {
            let held = run.around(slot).0.links.iter_mut();
            held.filter(|held| **held != NOWHERE && !has(links, **held)).for_each(|held| *held = NOWHERE);
        }
        for &link in links {
            if link != NOWHERE && !blocks.clone().any(|slot| has(&run.around(slot).0.links, link)) {
                missing.push(link);
            }
        }
        if missing.is_empty() {
            return;
        }
        missing.iter().take(LEAD).for_each(|&link| rotated.prefetch(link));
        bits.resize(rotated.rotation.bits / 32, 0);
        widen_codes(cast_slice(origin.0), wide);
        let (own, mut slot) = (rotated.of(origin, floats, own_room), 0);
        for (turn, &link) in missing.iter().enumerate() {
            if let Some(&later) = missing.get(turn + LEAD) {
                rotated.prefetch(later);
            }
            while run.around(slot).0.links[slot % BLOCK_ROWS] != NOWHERE {
                slot += 1;
            }
            let ((head, signs), lane) = (run.around(slot), slot % BLOCK_ROWS);
            let codes = rotated.codes.table.host_row(link);
            let other = rotated.of((codes, Some(link)), floats, other_room);
            let [along_link, along_origin] = isa.signs(own, other, bits).map(|sum| sum as f32 / FRACTIONS);
            signs.iter_mut().zip(&*bits).for_each(|(slice, word)| slice.put(lane, word.to_le_bytes()));
            let squares = isa.squared_gaps(wide, cast_slice(codes)) as f32;
            let scale =
                if along_link > 0.0 { ((squares / along_link).to_bits() + (1 << 15)) >> 16 } else { 0 };
            head.links[lane] = link;
            head.scales[lane] = scale as u16;
            head.offsets[lane] = squares + 2.0 * f32::from_bits(scale << 16) * along_origin;
        }
    }
}
