//! The codecs as Faiss defines them, a value and a bit at a time.

use std::ops::Range;

use warpnear_quant::Codec;
use warpnear_tensor::f16;
use warpnear_tests::Rows;

pub fn squared_distance(a: &[f32], b: &[f32]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum()
}

/// A codec with its trained parameters.
pub struct Plain<'a> {
    pub codec: Codec,
    pub dim: usize,
    pub parameters: &'a [f32],
}

impl Plain<'_> {
    /// How many numbers a code has, and the bits of each.
    pub fn shape(&self) -> (usize, usize) {
        match self.codec {
            Codec::Pq { codes, bits, .. } => (codes, bits as usize),
            Codec::Flat => (self.dim, 32),
            Codec::F16 | Codec::Bf16 => (self.dim, 16),
            Codec::Sq6 => (self.dim, 6),
            Codec::Sq4 | Codec::Sq4Uniform => (self.dim, 4),
            _ => (self.dim, 8),
        }
    }

    /// The numbers in a code, whose spare bits must be zero.
    pub fn unpack(&self, code: &[u8]) -> Vec<u32> {
        let ((count, bits), bit) = (self.shape(), |at: usize| u32::from(code[at / 8] >> (at % 8) & 1));
        assert!(
            (count * bits..8 * code.len()).all(|at| bit(at) == 0),
            "{}: spare bits of {code:?}",
            self.codec
        );
        (0..count).map(|index| (0..bits).map(|place| bit(index * bits + place) << place).sum()).collect()
    }

    fn columns(&self, part: usize) -> Range<usize> {
        let parts = self.shape().0;
        let start = |part: usize| (0..part).map(|before| (self.dim - before).div_ceil(parts)).sum();
        start(part)..start(part + 1)
    }

    fn codewords(&self, part: usize) -> impl Iterator<Item = &[f32]> {
        let (columns, count) = (self.columns(part), 1 << self.shape().1);
        self.parameters[columns.start * count..columns.end * count].chunks(columns.len())
    }

    fn range(&self, column: usize) -> (f32, f32, f32) {
        let ranges = self.parameters.len() / 2;
        let top = ((1 << self.shape().1) - 1) as f32;
        (self.parameters[column % ranges], self.parameters[ranges + column % ranges], top)
    }

    fn encode_value(&self, column: usize, value: f32) -> u32 {
        match self.codec {
            Codec::Flat => value.to_bits(),
            Codec::F16 => f16::from_f32(value).to_bits().into(),
            Codec::Bf16 => (value.to_bits() + 0x8000) >> 16,
            Codec::Sq8Direct => value as u32,
            Codec::Sq8Signed => (value + 128.0) as u32,
            _ => match self.range(column) {
                (_, 0.0, _) => 0,
                (start, width, top) => (((value - start) / width).clamp(0.0, 1.0) * top) as u32,
            },
        }
    }

    /// Asserts that `code` is that of `row`. Of codewords that f32 cannot tell apart, any will do.
    pub fn assert_code(&self, row: &[f32], code: &[u8]) {
        for (index, number) in self.unpack(code).into_iter().enumerate() {
            let what = (self.codec, self.dim, index);
            if !matches!(self.codec, Codec::Pq { .. }) {
                assert_eq!(number, self.encode_value(index, row[index]), "{what:?}: {}", row[index]);
                continue;
            }
            let sub_vector = &row[self.columns(index)];
            let distances: Vec<f64> =
                self.codewords(index).map(|word| squared_distance(word, sub_vector)).collect();
            let (found, least) =
                (distances[number as usize], distances.iter().copied().fold(f64::MAX, f64::min));
            assert!(found <= least * (1.0 + 1e-6), "{what:?}: a codeword at {found}, with one at {least}");
            assert!(
                !distances[..number as usize].contains(&found),
                "{what:?}: a tie went to the later codeword"
            );
        }
    }

    /// Asserts that `codes`, which may be padded, are those of `rows`.
    pub fn assert_codes(&self, rows: &Rows, codes: &[u8]) {
        for (row, code) in rows.values().chunks(self.dim).zip(codes.chunks(codes.len() / rows.rows())) {
            self.assert_code(row, code);
        }
    }

    /// Asserts that `decoded` is what the codes stand for: exactly, or within a thousandth of a level.
    pub fn assert_decoded(&self, codes: &[u8], decoded: &[f32]) {
        let rows = decoded.chunks(self.dim);
        for (code, row) in codes.chunks(codes.len() / rows.len()).zip(rows) {
            for (index, number) in self.unpack(code).into_iter().enumerate() {
                let (expected, slack) = match self.codec {
                    Codec::Pq { .. } => {
                        let codeword = self.codewords(index).nth(number as usize);
                        assert_eq!(Some(&row[self.columns(index)]), codeword, "{}", self.codec);
                        continue;
                    }
                    Codec::Flat => (f32::from_bits(number), 0.0),
                    Codec::F16 => (f16::from_bits(number as u16).to_f32(), 0.0),
                    Codec::Bf16 => (f32::from_bits(number << 16), 0.0),
                    Codec::Sq8Direct => (number as f32, 0.0),
                    Codec::Sq8Signed => (number as f32 - 128.0, 0.0),
                    _ => {
                        let (start, width, top) = self.range(index);
                        (start + (number as f32 + 0.5) / top * width, 1e-3 * width / top)
                    }
                };
                assert!(
                    (row[index] - expected).abs() <= slack,
                    "{}: {} for {expected}",
                    self.codec,
                    row[index]
                );
            }
        }
    }
}

/// The reference for a quantizer without a rotation.
pub fn of(quantizer: &warpnear_quant::Quantizer) -> Plain<'_> {
    Plain { codec: quantizer.codec(), dim: quantizer.dim(), parameters: quantizer.parameters() }
}

/// The parameters of a ranged codec that is trained on `rows`, with `ranges` ranges.
pub fn ranges(rows: &Rows, ranges: usize) -> Vec<f32> {
    let values = |range: usize| rows.values().iter().copied().skip(range).step_by(ranges);
    let starts: Vec<f32> = (0..ranges).map(|range| values(range).fold(f32::MAX, f32::min)).collect();
    let widths = (0..ranges).map(|range| values(range).fold(f32::MIN, f32::max) - starts[range]);
    starts.iter().copied().chain(widths).collect()
}

/// Asserts that a quantizer encodes `rows`, and decodes their codes, as the reference does.
pub fn assert_agrees(quantizer: &warpnear_quant::Quantizer, rows: &Rows) -> warpnear_tests::Result<()> {
    let (plain, codes) = (of(quantizer), quantizer.encode(&rows.on(quantizer.device())?)?);
    let (count, bits) = plain.shape();
    assert_eq!([codes.rows(), codes.columns()], [rows.rows(), (count * bits).div_ceil(8)]);
    plain.assert_codes(rows, &codes.to_vec()?);
    plain.assert_decoded(&codes.to_vec()?, &quantizer.decode(&codes)?.to_vec()?);
    Ok(())
}
