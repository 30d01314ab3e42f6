//! Seeded samples of rows, for training.

mod gpu;

use rayon::prelude::*;
use warpnear_core::internal::Buffer;
use warpnear_kernels::quant::kmeans::sampled_row;
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Device, Error, MatrixView, Result, Vectors};

/// One row from each of `count` equal stretches of the rows, so any thread can work out any pick.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// The most rows to take.
    pub count: usize,
    /// Decides the pick within each stretch.
    pub seed: u64,
}

/// Holds a sample's rows.
#[derive(Default)]
struct Sampled {
    /// Words, so that the rows are aligned for every element type.
    gathered: Option<Buffer<u32>>,
    staging: Staging,
}

impl Sample {
    /// The row that is pick number `pick`, out of more than `count` rows.
    pub fn row(self, pick: usize, rows: usize) -> usize {
        sampled_row(self.seed, pick as u64, self.count as u64, rows as u64) as usize
    }

    /// Runs `train` on the sample, on `device`. If it lacks finite rows, it gets ever larger samples.
    pub fn train<T>(
        mut self,
        device: &Device,
        rows: Vectors<'_>,
        mut train: impl FnMut(Vectors<'_>) -> Result<T>,
    ) -> Result<T> {
        loop {
            match train(self.take(device, rows, &mut Sampled::default())?) {
                Err(Error::TooFewTrainingVectors { .. }) if self.count < rows.rows() => self.count *= 8,
                outcome => return outcome,
            }
        }
    }

    /// The sample on `device`, or all the rows if they are no more than `count`. Only the sample is moved.
    fn take<'a>(self, device: &Device, rows: Vectors<'a>, holder: &'a mut Sampled) -> Result<Vectors<'a>> {
        let Sampled { gathered, staging } = holder;
        if rows.rows() <= self.count {
            return rows.on(device, staging);
        }
        let (bytes, source) = (rows.bytes(), rows.device());
        let shape = [self.count, bytes.columns()];
        let words = gathered.insert(Buffer::unwritten(source, (shape[0] * shape[1]).div_ceil(4))?);
        if source.is_cpu() {
            let to = bytemuck::cast_slice_mut::<u32, u8>(words.host_mut());
            to.par_chunks_exact_mut(shape[1]).take(self.count).enumerate().for_each(|(pick, to)| {
                to.copy_from_slice(bytes.host_row(self.row(pick, rows.rows())));
            });
        } else {
            gpu::gather(self, rows, words)?;
        }
        Vectors::from_bytes(MatrixView::of_bytes_in(words, shape), rows.element_type()).on(device, staging)
    }
}
