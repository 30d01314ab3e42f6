//! Files as people save them, and as accidents leave them.

mod arrays;
mod damage;
#[cfg(feature = "parquet")]
mod parquet;
mod pieces;
mod safetensors;
mod text;
mod wide;

use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use warpnear_io::{ReadParams, Result, VectorFile};
use warpnear_tensor::{Element, Vectors, bf16, f16};

type Rows = Vec<Vec<f32>>;

/// The bytes of a file that `fixtures/make.py` wrote.
#[macro_export]
macro_rules! fixture {
    ($name:literal) => {
        include_bytes!(concat!("../fixtures/", $name)).as_slice()
    };
}

/// What the fixtures hold.
fn expected() -> Rows {
    (0..4).map(|row| (0..6).map(|column| ((row * 6 + column) * 7 % 11) as f32 - 3.5).collect()).collect()
}

/// What `read` makes of a file with this name and content.
fn with_file<R>(name: &str, content: impl AsRef<[u8]>, read: impl FnOnce(&Path) -> R) -> R {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, content).unwrap();
    read(&path)
}

fn open(name: &str, content: impl AsRef<[u8]>, options: &ReadParams) -> Result<VectorFile> {
    with_file(name, content, |path| VectorFile::open_with(path, options))
}

fn rows_of(file: &VectorFile) -> Rows {
    fn widened<T: Element + Into<f32>>(vectors: Vectors<'_>) -> Option<Vec<f32>> {
        Some(vectors.downcast::<T>()?.to_vec().unwrap().into_iter().map(T::into).collect())
    }
    let vectors = file.vectors();
    let readers = [widened::<f32>, widened::<f16>, widened::<bf16>, widened::<u8>, widened::<i8>];
    let values = readers.iter().find_map(|read| read(vectors)).unwrap();
    values.chunks(vectors.dim()).map(<[f32]>::to_vec).collect()
}

#[track_caller]
fn read(name: &str, content: impl AsRef<[u8]>) -> Rows {
    rows_of(&open(name, content, &ReadParams::new()).unwrap())
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(outcome: Result<T>, pieces: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(pieces.iter().all(|piece| message.contains(piece)), "{pieces:?} are not all in: {message}");
}

/// The error must name the file too.
#[track_caller]
fn assert_refused(name: &str, content: impl AsRef<[u8]>, pieces: &[&str]) {
    assert_says(open(name, content, &ReadParams::new()), &[&[name], pieces].concat());
}

fn gzipped(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

fn npy(description: &str, fortran_order: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran_order { "True" } else { "False" };
    let header = format!("{{'descr': '{description}', 'fortran_order': {order}, 'shape': {shape}, }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), data].concat()
}

fn little_endian<T: bytemuck::Pod>(values: &[T]) -> Vec<u8> {
    bytemuck::cast_slice(values).to_vec()
}

fn vecs<T: bytemuck::Pod>(rows: &[Vec<T>]) -> Vec<u8> {
    rows.iter().flat_map(|row| [little_endian(&[row.len() as u32]), little_endian(row)].concat()).collect()
}

fn bin<T: bytemuck::Pod>(rows: &[Vec<T>]) -> Vec<u8> {
    [little_endian(&[rows.len() as u32, rows[0].len() as u32]), little_endian(&rows.concat())].concat()
}

/// Two images of 2 × 2 bytes.
const IDX: &[u8] = &[0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 2, 0, 0, 0, 2, 1, 2, 3, 4, 5, 6, 7, 255];
