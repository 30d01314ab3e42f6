//! Writing an index file.

use std::fmt::Display;
use std::path::Path;
use std::{panic, thread};

use bytemuck::Pod;
use crc32fast::Hasher;
use warpnear_core::internal::{check_interrupt, try_reserve};
use warpnear_core::{Device, Error, Result};

use crate::draft::Draft;
use crate::fields::{ALIGNMENT, CHECKSUM, MAGIC, NAME_BYTES, VERSION};

type Sink<'a> = &'a mut (dyn FnMut(&[u8]) -> Result<()> + Send);

/// Small enough that the allocator hands out the same memory again, and that a cache holds much of it.
const PIECE_BYTES: usize = 8 << 20;

/// Takes an index's fields, one after another.
pub struct Writer<'a> {
    sink: Sink<'a>,
    checksum: Hasher,
    written: usize,
}

impl Writer<'_> {
    /// Replaces `path` by an index of this kind, with the fields that `fill` writes.
    pub fn save(path: &Path, kind: &str, fill: impl FnOnce(&mut Writer<'_>) -> Result<()>) -> Result<()> {
        let mut draft = Draft::new(path)?;
        write_file(&mut |bytes| draft.write(bytes), kind, fill)?;
        draft.publish()
    }

    /// What [`save`](Self::save) would write.
    pub fn to_bytes(kind: &str, fill: impl FnOnce(&mut Writer<'_>) -> Result<()>) -> Result<Vec<u8>> {
        let mut file = Vec::new();
        let mut append =
            |bytes: &[u8]| try_reserve(&mut file, bytes.len()).map(|()| file.extend_from_slice(bytes));
        write_file(&mut append, kind, fill)?;
        Ok(file)
    }

    /// A field of text.
    pub fn text(&mut self, name: &str, text: impl Display) -> Result<()> {
        self.array(name, text.to_string().as_bytes())
    }

    /// A field of one number.
    pub fn number(&mut self, name: &str, number: usize) -> Result<()> {
        self.array(name, &[number as u64])
    }

    /// A field of values.
    pub fn array<T: Pod>(&mut self, name: &str, values: &[T]) -> Result<()> {
        self.start(name, size_of_val(values))?;
        self.put(bytemuck::cast_slice(values))?;
        self.pad()
    }

    /// How many rows of this size a piece should have, if it is made on `device`.
    pub fn piece_rows(device: &Device, row_bytes: usize) -> usize {
        (PIECE_BYTES.min(device.scratch_budget()) / row_bytes).max(1)
    }

    /// A field of `count` values, which need not be in memory all at once. Each piece is written while the next is made.
    pub fn pieces<T: Pod>(
        &mut self,
        name: &str,
        count: usize,
        pieces: impl IntoIterator<Item = Result<Vec<T>>>,
    ) -> Result<()> {
        self.start(name, count * size_of::<T>())?;
        let end = self.written + count * size_of::<T>();
        let (mut pieces, Self { sink, checksum, written }) = (pieces.into_iter(), &mut *self);
        let mut make = || {
            let piece = pieces.next().transpose()?;
            piece.iter().for_each(|piece| checksum.update(bytemuck::cast_slice(piece)));
            Ok(piece)
        };
        let mut next = make()?;
        while let Some(piece) = next {
            check_interrupt()?;
            let bytes: &[u8] = bytemuck::cast_slice(&piece);
            *written += bytes.len();
            next = match *written < end {
                true => side_by_side(|| sink(bytes), &mut make)?,
                false => sink(bytes).and_then(|()| make())?,
            };
        }
        assert_eq!(self.written, end, "the pieces of `{name}` add up to its length");
        self.pad()
    }

    fn start(&mut self, name: &str, bytes: usize) -> Result<()> {
        let mut padded = [0; NAME_BYTES];
        padded[..name.len()].copy_from_slice(name.as_bytes());
        self.put(&padded)?;
        self.put(&(bytes as u64).to_le_bytes())
    }

    fn pad(&mut self) -> Result<()> {
        self.put(&[0; ALIGNMENT][..self.written.next_multiple_of(ALIGNMENT) - self.written])
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.checksum.update(bytes);
        self.written += bytes.len();
        (self.sink)(bytes)
    }
}

/// `make` stays on this thread, whose stream it may use. Writing waits for the disk, which no thread of a pool should.
fn side_by_side<T>(write: impl FnOnce() -> Result<()> + Send, make: impl FnOnce() -> Result<T>) -> Result<T> {
    const STACK_BYTES: usize = 256 << 10;
    thread::scope(|scope| {
        let writer = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, write);
        let writer = writer.map_err(|_| Error::out_of_memory(&Device::cpu(), STACK_BYTES))?;
        let made = make();
        writer.join().unwrap_or_else(|panic| panic::resume_unwind(panic)).and(made)
    })
}

fn write_file(sink: Sink<'_>, kind: &str, fill: impl FnOnce(&mut Writer<'_>) -> Result<()>) -> Result<()> {
    let mut writer = Writer { sink, checksum: Hasher::new(), written: 0 };
    writer.put(MAGIC)?;
    writer.put(&VERSION.to_le_bytes())?;
    writer.text("kind", kind)?;
    fill(&mut writer)?;
    writer.start(CHECKSUM, size_of::<u64>())?;
    (writer.sink)(&u64::from(writer.checksum.finalize()).to_le_bytes())
}
