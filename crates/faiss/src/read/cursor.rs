//! The values that a Faiss file is made of. No count is trusted beyond the bytes that are left.

use std::borrow::Cow;
use std::fmt::Display;

use bytemuck::Pod;
use warpnear_store::internal::{damaged, values_of};
use warpnear_tensor::{Error, MAX_DIM, Metric, Result};

use crate::numbers::{LAST_PLAIN_METRIC, METRICS, OTHER_METRICS};

pub type Tag = [u8; 4];

/// Tags that people meet, and that are not read.
const OTHER_TAGS: [(&str, &str); 19] = [
    ("ISfs", "IndexSQFastScan"),
    ("IwSf", "IndexIVFSQFastScan"),
    ("IwQR", "IndexIVFPQR"),
    ("IwFd", "IndexIVFFlatDedup"),
    ("IwRQ", "IndexIVFResidualQuantizer"),
    ("Iwrn", "IndexIVFRaBitQFastScan"),
    ("Irfn", "IndexRaBitQFastScan"),
    ("IHNr", "IndexHNSWRaBitQ"),
    ("IxHe", "IndexLSH"),
    ("Imiq", "MultiIndexQuantizer"),
    ("INS", "an NSG index"),
    ("IB", "a binary index"),
    ("Iv", "a legacy IVF index"),
    ("Viq", "ITQ"),
    ("RmDT", "RemapDimensionsTransform"),
    ("VCnt", "CenteringTransform"),
    ("ilod", "OnDiskInvertedLists"),
    ("il00", "no lists at all"),
    ("null", "no vectors at all"),
];

/// What every index starts with.
#[derive(Clone, Copy)]
pub struct Header {
    pub dim: usize,
    pub rows: usize,
    pub metric: Metric,
}

pub struct Cursor<'a> {
    file: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { file, at: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.file[self.at..]
    }

    /// The bytes of `count` things of `size` bytes.
    pub fn bytes(&mut self, count: usize, size: usize) -> Result<&'a [u8]> {
        let taken = self.rest().get(..count.saturating_mul(size)).ok_or_else(|| {
            damaged(format!(
                "it is cut short at {} bytes, or a count before byte {} was changed",
                self.file.len(),
                self.at
            ))
        })?;
        self.at += taken.len();
        Ok(taken)
    }

    pub fn value<T: Pod>(&mut self) -> Result<T> {
        self.bytes(1, size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.value::<u8>()? != 0)
    }

    pub fn size(&mut self) -> Result<usize> {
        Ok(self.value::<u64>()?.try_into().unwrap_or(usize::MAX))
    }

    /// A size that the file has already implied.
    pub fn expect_size(&mut self, what: &str, expected: usize) -> Result<()> {
        agree(what, self.size()?, expected)
    }

    pub fn dim(&mut self) -> Result<usize> {
        let dim = self.value::<u32>()? as usize;
        Error::check_range("the dimension", dim, 1..=MAX_DIM).map(|()| dim)
    }

    /// The bytes of a counted array of `T`.
    pub fn array_bytes<T>(&mut self) -> Result<&'a [u8]> {
        let count = self.size()?;
        self.bytes(count, size_of::<T>())
    }

    pub fn array<T: Pod>(&mut self) -> Result<Cow<'a, [T]>> {
        values_of(self.array_bytes::<T>()?)
    }

    pub fn trained(&mut self) -> Result<()> {
        match self.flag()? {
            true => Ok(()),
            false => {
                Err(Error::InvalidInput("the Faiss index is not trained; train it, then save it".into()))
            }
        }
    }

    pub fn header(&mut self) -> Result<Header> {
        let (dim, rows) = (self.dim()?, self.size()?);
        self.value::<[i64; 2]>()?;
        self.trained()?;
        let number = self.value::<i32>()?;
        if number > LAST_PLAIN_METRIC {
            self.value::<f32>()?;
        }
        let Some(&(_, metric, _)) = METRICS.iter().find(|(known, ..)| *known == number) else {
            let name = OTHER_METRICS.iter().find(|(known, _)| *known == number);
            let name = name.map_or(format!("number {number}"), |(_, name)| name.to_string());
            return Err(unsupported(format!("the metric {name}"), "L2, inner product or L1"));
        };
        Ok(Header { dim, rows, metric })
    }
}

pub fn agree(what: &str, found: usize, expected: usize) -> Result<()> {
    match found == expected {
        true => Ok(()),
        false => Err(damaged(format!("{what} is {found} where it should be {expected}"))),
    }
}

pub fn unsupported(what: impl Display, supported: &str) -> Error {
    Error::InvalidInput(format!("the Faiss file has {what}, which warpnear does not read; use {supported}"))
}

/// The file has no lengths to skip by, so an unknown tag ends the reading.
pub fn unknown_tag(role: &str, tag: Tag, supported: &str) -> Error {
    let name = OTHER_TAGS.iter().find(|(start, _)| tag.starts_with(start.as_bytes()));
    let name = name.map_or(String::new(), |(_, name)| format!(" ({name})"));
    unsupported(format!("{role} `{}`{name}", tag.escape_ascii()), supported)
}
