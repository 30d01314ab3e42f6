//! Writing an index file.

use std::fmt::Display;
use std::path::Path;

use bytemuck::Pod;
use crc32fast::Hasher;
use warpnear_core::Result;
use warpnear_core::internal::try_reserve;

use crate::draft::Draft;
use crate::fields::{ALIGNMENT, CHECKSUM, MAGIC, NAME_BYTES, VERSION};

type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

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

    /// A field of `count` values, which need not be in memory all at once.
    pub fn pieces<T: Pod>(
        &mut self,
        name: &str,
        count: usize,
        pieces: impl IntoIterator<Item = Result<Vec<T>>>,
    ) -> Result<()> {
        self.start(name, count * size_of::<T>())?;
        let end = self.written + count * size_of::<T>();
        pieces.into_iter().try_for_each(|piece| self.put(bytemuck::cast_slice(&piece?)))?;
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

fn write_file(sink: Sink<'_>, kind: &str, fill: impl FnOnce(&mut Writer<'_>) -> Result<()>) -> Result<()> {
    let mut writer = Writer { sink, checksum: Hasher::new(), written: 0 };
    writer.put(MAGIC)?;
    writer.put(&VERSION.to_le_bytes())?;
    writer.text("kind", kind)?;
    fill(&mut writer)?;
    writer.start(CHECKSUM, size_of::<u64>())?;
    (writer.sink)(&u64::from(writer.checksum.finalize()).to_le_bytes())
}
