//! Encoding links.

use bytemuck::cast_slice;
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::internal::cpu::isa::{BLOCK_ROWS, Isa};
use warpnear_search::internal::cpu::simd::{prefetch, rounded};

use super::Rotation;
use super::blocks::Run;
use crate::codes::{Codes, widen_codes};

/// Rotated values are whole numbers of this part of a step, so that a link's code is the same however it comes to be made.
const FRACTIONS: f32 = 8.0;

/// No rotated value is larger, so that differences fit 16 bits. A random rotation leaves them far smaller.
const LARGEST: f32 = 8191.0;

/// How many links ahead of the one being encoded are on their way from memory.
const LEAD: usize = 3;

#[inline(always)]
pub(super) fn rotate(rotation: &Rotation, codes: &[u32], buffer: &mut Vec<f32>, out: &mut [i16]) {
    let values = rotation.turn(cast_slice::<u32, i8>(codes).iter().map(|&code| code.into()), buffer);
    out.iter_mut()
        .zip(values)
        .for_each(|(to, value)| *to = rounded((value * FRACTIONS).clamp(-LARGEST, LARGEST)) as i16);
}

/// Where rows' rotated values come from.
#[derive(Clone, Copy)]
pub(super) struct Rotated<'a> {
    pub rotation: &'a Rotation,
    pub codes: &'a Codes,
    /// Those of every row. Without them, each is rotated when it is needed.
    pub all: Option<&'a [i16]>,
}

impl<'a> Rotated<'a> {
    #[inline(always)]
    fn known(self, row: u32) -> Option<&'a [i16]> {
        self.all.map(|all| &all[row as usize * self.rotation.bits..][..self.rotation.bits])
    }

    #[inline(always)]
    fn of<'b>(
        self,
        (codes, row): (&[u32], Option<u32>),
        buffer: &mut Vec<f32>,
        room: &'b mut Vec<i16>,
    ) -> &'b [i16]
    where
        'a: 'b,
    {
        if let Some(known) = row.and_then(|row| self.known(row)) {
            return known;
        }
        room.resize(self.rotation.bits, 0);
        rotate(self.rotation, codes, buffer, room);
        room
    }

    #[inline(always)]
    fn prefetch(self, row: u32) {
        prefetch(cast_slice(self.codes.table.host_row(row)));
        prefetch(cast_slice(self.known(row).unwrap_or_default()));
    }
}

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
        missing.extend(links.iter().filter(|&&link| link != NOWHERE));
        for slot in (0..run.slots()).step_by(BLOCK_ROWS) {
            for held in run.around(slot).0.links.iter_mut().filter(|held| **held != NOWHERE) {
                match missing.iter().position(|link| link == held) {
                    Some(place) => _ = missing.swap_remove(place),
                    None => *held = NOWHERE,
                }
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
