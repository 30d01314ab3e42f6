//! The formats whose header is only a few counts: IDX, `.fbin` and `.fvecs`.

use std::ffi::OsStr;

use crate::Parsed;
use crate::array::Array;
use crate::number::Stored;

const NO_HEADER: &str = "it ends within its header; copy or save it again";

fn word(file: &[u8], offset: usize) -> Parsed<[u8; 4]> {
    Ok(*file.get(offset..).and_then(<[u8]>::first_chunk).ok_or(NO_HEADER)?)
}

/// The type of number in a file that starts like an IDX file.
pub fn idx_type(file: &[u8]) -> Option<Stored> {
    match file {
        [0, 0, 0x08, ..] => Some(Stored::Unsigned(1)),
        [0, 0, 0x09, ..] => Some(Stored::Signed(1)),
        [0, 0, 0x0b, ..] => Some(Stored::Signed(2)),
        [0, 0, 0x0c, ..] => Some(Stored::Signed(4)),
        [0, 0, 0x0d, ..] => Some(Stored::F32),
        [0, 0, 0x0e, ..] => Some(Stored::F64),
        _ => None,
    }
}

/// MNIST's format: the type, the number of axes, their lengths, and the numbers, all big-endian.
pub fn read_idx(file: &[u8], stored: Stored) -> Parsed<Array> {
    let axes = usize::from(word(file, 0)?[3]);
    let shape = (1..=axes).map(|axis| Ok(u32::from_be_bytes(word(file, 4 * axis)?) as usize));
    Ok(Array::filling(file, 4 + 4 * axes, stored, &shape.collect::<Parsed<Vec<_>>>()?)?.big_endian(true))
}

/// The row count, the dimension, and the rows.
pub fn read_bin(file: &[u8], stored: Stored) -> Parsed<Array> {
    let [rows, columns] = [word(file, 0)?, word(file, 4)?].map(|count| u32::from_le_bytes(count) as usize);
    // Files of true neighbours follow the ids with as many distances.
    let data_bytes = file.len() - 8;
    let has_distances = stored == Stored::Signed(4) && (rows * columns).checked_mul(8) == Some(data_bytes);
    Array::filling(
        if has_distances { &file[..8 + data_bytes / 2] } else { file },
        8,
        stored,
        &[rows, columns],
    )
}

/// Rows that each start with their dimension.
pub fn read_vecs(file: &[u8], stored: Stored) -> Parsed<Array> {
    let dim = u32::from_le_bytes(word(file, 0)?) as usize;
    let row_bytes = 4 + dim * stored.size();
    for (row, bytes) in file.chunks(row_bytes).enumerate() {
        if let Some(other) =
            word(bytes, 0).ok().map(u32::from_le_bytes).filter(|&other| other as usize != dim)
        {
            return Err(format!(
                "row {row} has {other} dimensions, and row 0 has {dim}; \
                 the file is damaged, or its extension names the wrong type"
            ));
        }
        if bytes.len() < row_bytes {
            return Err(format!(
                "it is cut short in row {row}, which has {} of the {row_bytes} bytes that {dim} dimensions \
                 need; copy or save it again",
                bytes.len()
            ));
        }
    }
    Ok(Array::strided(4, stored, [file.len() / row_bytes, dim], row_bytes))
}

type Reader = fn(&[u8], Stored) -> Parsed<Array>;

/// How to read a format that only its extension tells.
pub fn headerless(extension: &OsStr) -> Option<(Reader, Stored)> {
    Some(match extension.to_ascii_lowercase().to_str()? {
        "fvecs" => (read_vecs, Stored::F32),
        "bvecs" => (read_vecs, Stored::Unsigned(1)),
        "ivecs" => (read_vecs, Stored::Signed(4)),
        "fbin" => (read_bin, Stored::F32),
        "f16bin" | "hbin" => (read_bin, Stored::F16),
        "dbin" => (read_bin, Stored::F64),
        "u8bin" => (read_bin, Stored::Unsigned(1)),
        "i8bin" => (read_bin, Stored::Signed(1)),
        "ibin" => (read_bin, Stored::Signed(4)),
        _ => return None,
    })
}
