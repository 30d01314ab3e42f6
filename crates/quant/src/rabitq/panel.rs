//! RaBitQ's levels as one side of a product of bytes, without decoding them.

use warpnear_kernels::quant::rabitq::Planes;
use warpnear_search::internal::cpu::isa::{LANES, Words};
use warpnear_search::internal::cpu::{Frame, GroupFactors, RowPanel};

/// One thread's buffers for making panels of codes.
#[derive(Default)]
pub struct PanelMaker {
    words: Vec<[Words; 4]>,
    spare: Vec<u8>,
}

impl PanelMaker {
    /// Loads contiguous `codes`, which are of rows less the frame's centre.
    ///
    /// A level goes to the top of its byte, and the next bit is set for its half. With eight bits there is none, so the lowest
    /// is set, which is half a step off.
    pub fn load(&mut self, planes: Planes, frame: Frame<'_>, codes: &[u8], panel: &mut RowPanel) {
        let (factors, spare_bits) = (planes.factors_offset() as usize / 4, 8 - planes.bits);
        let (stride, slack) = (4 * factors + 8, if spare_bits == 0 { 0.5 } else { 0.0 });
        let (half, step) = (0x0101_0101 << spare_bits.saturating_sub(1), 1.0 / (1 << spare_bits) as f32);
        let all = [8, 4, 2, 1].map(|width| planes.plane(width));
        self.words.resize(stride.div_ceil(16), Default::default());
        panel.load_whole(
            frame,
            (codes.len() / stride, slack),
            #[inline(always)]
            |isa, first, quads| {
                isa.transpose(&codes[first * stride..], stride, &mut self.spare, &mut self.words);
                let words = self.words.as_flattened();
                for (number, plane) in all.iter().flatten().enumerate() {
                    let (lift, own) = (plane.lowest + spare_bits, &words[plane.first_word as usize..]);
                    match (plane.width, number) {
                        (8, _) => unpack::<1>(own, lift, Some(half), quads),
                        (4, _) => unpack::<2>(own, lift, Some(half), quads),
                        (2, 0) => unpack::<4>(own, lift, Some(half), quads),
                        (2, _) => unpack::<4>(own, lift, None, quads),
                        (_, 0) => unpack::<8>(own, lift, Some(half), quads),
                        _ => unpack::<8>(own, lift, None, quads),
                    }
                }
                if let Some(last) = quads.get_mut(planes.dim as usize / 4) {
                    last.0.iter_mut().for_each(|word| *word &= (1 << (planes.dim % 4 * 8)) - 1);
                }
                let [mut steps, corrections]: [[f32; LANES]; 2] =
                    bytemuck::cast([words[factors], words[factors + 1]]);
                steps.iter_mut().for_each(|scale| *scale *= step);
                GroupFactors { steps, corrections }
            },
        );
    }
}

/// Moves the bits of a plane whose words have `QUADS` quads each up by `lift`, into signed bytes. The first plane brings the `half`.
#[inline(always)]
fn unpack<const QUADS: usize>(words: &[Words], lift: u32, half: Option<u32>, quads: &mut [Words]) {
    let (whole, rest) = quads.as_chunks_mut::<QUADS>();
    unpack_word::<QUADS>(words[whole.len()], lift, half, rest);
    for (&word, quads) in words.iter().zip(whole) {
        unpack_word::<QUADS>(word, lift, half, quads);
    }
}

#[inline(always)]
fn unpack_word<const QUADS: usize>(word: Words, lift: u32, half: Option<u32>, quads: &mut [Words]) {
    const SIGNS: u32 = 0x8080_8080;
    let width = 8 / QUADS as u32;
    for (number, quad) in quads.iter_mut().enumerate() {
        let mut bytes = *quad;
        for lane in 0..LANES {
            let bits = (word.0[lane] >> (number as u32 * width) & (((1 << width) - 1) * 0x0101_0101)) << lift;
            bytes.0[lane] = half.map_or(bytes.0[lane] ^ bits, |half| (bits | half) ^ SIGNS);
        }
        *quad = bytes;
        // Left alone, the compiler would vectorise across quads.
        std::hint::black_box(());
    }
}
