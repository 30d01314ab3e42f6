//! Encoding links.

use bytemuck::cast_slice;
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::internal::cpu::isa::{BLOCK_ROWS, Isa};

use super::blocks::{Line, Run};
use super::rotation::{FRACTIONS, Rotated};
use crate::codes::widen_codes;

/// How many links ahead of the one being encoded are on their way from memory.
const LEAD: usize = 3;

/// One thread's buffers.
#[derive(Default)]
pub(super) struct Encoder {
    missing: Vec<(usize, u32)>,
    spare: Vec<Line>,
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
        let Self { missing, spare, wide, bits, floats, rotated: [own_room, other_room] } = self;
        missing.clear();
        // A walk's order depends on that of the slots, so that is always the order of the links.
        let before = run.copy_into(spare);
        for (slot, &link) in links.iter().enumerate() {
            match before.slot_of(link, slot) {
                Some(held) if held == slot => {}
                Some(held) => run.copy_slot(slot, &before, held),
                None if link == NOWHERE => run.around(slot).0.links[slot % BLOCK_ROWS] = NOWHERE,
                None => missing.push((slot, link)),
            }
        }
        if missing.is_empty() {
            return;
        }
        missing.iter().take(LEAD).for_each(|&(_, link)| rotated.prefetch(link));
        bits.resize(rotated.rotation.bits / 32, 0);
        widen_codes(cast_slice(origin.0), wide);
        let own = rotated.of(origin, floats, own_room);
        for (turn, &(slot, link)) in missing.iter().enumerate() {
            if let Some(&(_, later)) = missing.get(turn + LEAD) {
                rotated.prefetch(later);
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
