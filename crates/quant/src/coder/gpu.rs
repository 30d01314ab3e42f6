//! Encoding to, and decoding from, matrices on a card. Kernels take only padded codes, so others are repacked.

use warpnear_core::Result;
use warpnear_kernels::quant::codecs::{DECODE, Decode, Destination};
use warpnear_kernels::quant::rabitq;
use warpnear_kernels::simt::Global;
use warpnear_search::internal::copy_rows;
use warpnear_tensor::{Matrix, MatrixView};

use super::Coder;
use crate::batch::{Batch, teams};
use crate::scheme::Decoding;

pub(super) fn encode(
    coder: &Coder,
    batch: &Batch,
    codes: &mut Matrix<u8>,
    first_row: usize,
    alarm: Global<u32>,
) -> Result<()> {
    let bytes = coder.padded_bytes();
    if codes.columns() != bytes {
        let mut padded = Matrix::unwritten(&coder.device, [batch.rows(), bytes])?;
        encode(coder, batch, &mut padded, 0, alarm)?;
        return copy_rows(padded.view(), codes, first_row);
    }
    assert!(first_row + batch.rows() <= codes.rows());
    let start = codes.buffer().global().offset((first_row * bytes) as u64);
    // SAFETY: the matrix has these rows, and each is whole words.
    unsafe {
        coder.scheme.encode_on_card(batch, Destination::consecutive(start, bytes as u32).with_alarm(alarm))
    }
}

pub(super) fn decode(
    coder: &Coder,
    codes: MatrixView<u8>,
    rows: &mut Matrix<f32>,
    first_row: usize,
) -> Result<()> {
    let bytes = coder.padded_bytes();
    let aligned = codes.global().address().is_multiple_of(1 << bytes.trailing_zeros().min(4));
    if [codes.columns(), codes.stride()] != [bytes; 2] || !aligned {
        let mut padded = Matrix::unwritten(&coder.device, [codes.rows(), bytes])?;
        copy_rows(codes, &mut padded, 0)?;
        return decode(coder, padded.view(), rows, first_row);
    }
    let ((lanes, launch), device) = (teams(codes.rows(), coder.dim), &coder.device);
    let rows = rows.buffer().global().offset((first_row * coder.dim) as u64);
    let (count, codes) = (codes.rows() as u64, codes.global());
    // SAFETY: the codes are padded and aligned, and the coder has checked that the matrix has these rows.
    unsafe {
        match coder.decoding() {
            Decoding::Tables(format) => {
                device.launch(&DECODE, launch, &Decode { format, codes, rows, count, lanes })
            }
            Decoding::Planes(format) => {
                device.launch(&rabitq::DECODE, launch, &Decode { format, codes, rows, count, lanes })
            }
        }
    }
}
