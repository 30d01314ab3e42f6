//! The seam that an index appends through: normalising, residuals and scattered stores.

use warpnear_core::internal::Buffer;
use warpnear_kernels::simt::Global;
use warpnear_quant::internal::{Batch, Coder, NO_CLUSTER};
use warpnear_tests::{
    Device, Matrix, Placed, Result, Rows, assert_error, on_devices, on_every_device, sized,
};

use crate::codec;
use crate::reference::{self, Plain};

/// Rows of very different lengths, a zero row among them, each with one of three centroids.
struct Assigned {
    rows: Placed,
    centroids: Matrix<f32>,
    lists: Matrix<u32>,
    normalized: bool,
    /// What a codec should see.
    residuals: Rows,
}

impl Assigned {
    fn new(device: &Device, shape: [usize; 2], normalized: bool) -> Result<Self> {
        let (noise, centroids) = (Rows::gaussian(shape, 1), Rows::gaussian([3, shape[1]], 2));
        let scales = if normalized { [1.0, 0.0, 1e30, 1e-30] } else { [1.0, 0.0, 3.0, 0.1] };
        let rows = Rows::from_fn(shape, |row, column| scales[row % 4] * noise.row(row)[column]);
        let residuals = Rows::from_fn(shape, |row, column| {
            let length = reference::squared_distance(rows.row(row), &vec![0.0; shape[1]]).sqrt();
            let scale = if normalized && length > 0.0 { (1.0 / length) as f32 } else { 1.0 };
            rows.row(row)[column] * scale - centroids.row(row % 3)[column]
        });
        Ok(Self {
            rows: rows.on(device)?,
            centroids: Matrix::from_slice(device, centroids.values(), [3, shape[1]])?,
            lists: Matrix::from_vec(
                device,
                (0..shape[0] as u32).map(|row| row % 3).collect(),
                [shape[0], 1],
            )?,
            normalized,
            residuals,
        })
    }

    fn batch(&self) -> Batch<'_> {
        Batch::new(&self.rows).normalized(self.normalized).minus(self.centroids.view(), self.lists.view())
    }

    /// A coder for the residuals, trained on the CPU, which is quick.
    fn coder(&self, name: &str) -> Result<Coder> {
        Coder::train(&Device::cpu(), codec(name), Batch::new(&self.residuals), None, 0)?
            .to_device(self.lists.device())
    }
}

fn plain(coder: &Coder) -> Plain<'_> {
    Plain { codec: coder.codec(), dim: coder.dim(), parameters: coder.parameters() }
}

const CASES: [(&str, usize, bool); 8] = [
    ("f16", 7, false),
    ("sq8", 40, true),
    ("sq6", 5, true),
    ("sq4", 9, false),
    ("pq4x4", 8, true),
    ("pq2x5", 16, false),
    ("pq3x4", 10, true),
    ("pq1x4", 19, true),
];

fn residuals_are_encoded_and_decoded(device: &Device) -> Result<()> {
    for (name, dim, normalized) in CASES {
        let assigned = Assigned::new(device, [sized(device, [520, 200, 40_000]), dim], normalized)?;
        let coder = assigned.coder(name)?;
        let codes = coder.encode(assigned.batch())?.to_vec()?;
        assert_eq!(codes.len(), assigned.residuals.rows() * coder.code_bytes().next_multiple_of(4));
        plain(&coder).assert_codes(&assigned.residuals, &codes);
        let mut decoded = vec![0.0; assigned.residuals.values().len()];
        coder.decode_host(&codes, coder.padded_bytes(), &mut decoded);
        plain(&coder).assert_decoded(&codes, &decoded);
    }
    Ok(())
}

fn training_sees_the_residuals(device: &Device) -> Result<()> {
    for (name, normalized) in [("sq8", false), ("sq8", true), ("pq2x4", true)] {
        let assigned = Assigned::new(device, [30, 6], normalized)?;
        let expected = Coder::train(device, codec(name), Batch::new(&assigned.residuals), None, 0)?;
        assert_eq!(
            Coder::train(device, codec(name), assigned.batch(), None, 0)?.parameters(),
            expected.parameters()
        );
    }
    Ok(())
}

fn skipped_and_spoiled_rows_are_neither_trained_on_nor_refused(device: &Device) -> Result<()> {
    let rows = Rows::from_values(vec![1.0, 2.0, 1e6, 1e6, 1e6, f32::NAN, 7e4, 5.0], 2).on(device)?;
    let lists = Matrix::from_vec(device, vec![0, NO_CLUSTER, 0, 1], [4, 1])?;
    let centroids = Matrix::from_vec(device, vec![0.0, 0.0, 7e4, 1.0], [2, 2])?;
    let batch = Batch::new(&rows).minus(centroids.view(), lists.view());
    assert_eq!(Coder::train(device, codec("sq8"), batch, None, 0)?.parameters(), [0.0, 2.0, 1.0, 2.0]);
    let halves = Coder::train(device, codec("f16"), batch, None, 0)?;
    halves.check(batch, 0)?;
    assert_error(halves.check(Batch::new(&rows), 10), &["row 11 has 1000000 in column 0", "f16"]);
    Ok(())
}

fn codes_are_scattered_and_nothing_else_is_written(device: &Device) -> Result<()> {
    for count in [37, sized(device, [520, 4_000, 40_000])] {
        for (name, dim, normalized) in CASES {
            let assigned = Assigned::new(device, [count, dim], normalized)?;
            let coder = assigned.coder(name)?;
            // The rows go to every other slot, backwards, and each fifth is skipped.
            let (bytes, slot) = (coder.padded_bytes(), |row: usize| 2 * (count - 1 - row) + 1);
            let arena = Buffer::<u8>::filled(device, 2 * count * bytes, 0xab)?;
            let address =
                |row| if row % 5 == 3 { 0 } else { arena.global().address() + (slot(row) * bytes) as u64 };
            let destinations = Buffer::from_vec(device, (0..count).map(address).collect())?;
            // SAFETY: each destination is 0 or a slot of the arena.
            unsafe { coder.scatter(assigned.batch(), destinations.global(), Global::NULL)? };
            let (written, codes) = (arena.to_vec()?, coder.encode(assigned.batch())?.to_vec()?);
            let mut expected = vec![0xab; written.len()];
            for (row, code) in codes.chunks(bytes).enumerate().filter(|(row, _)| row % 5 != 3) {
                plain(&coder).assert_code(assigned.residuals.row(row), code);
                expected[slot(row) * bytes..][..bytes].copy_from_slice(code);
            }
            assert!(written == expected, "{name}");
        }
    }
    Ok(())
}

on_devices!(residuals_are_encoded_and_decoded: cpu, simulator, cuda);
on_devices!(codes_are_scattered_and_nothing_else_is_written: simulator, cuda);
on_every_device!(training_sees_the_residuals, skipped_and_spoiled_rows_are_neither_trained_on_nor_refused);
