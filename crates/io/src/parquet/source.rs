//! A Parquet file's bytes, behind a check on what its pages claim.

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

use crate::content::Shared;

/// The reader allocates whatever a page's header asks for. Each header is read through `get_read`, so this
/// is where a damaged one can be stopped.
pub struct Source(Bytes);

struct Owner(Shared);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Source {
    pub fn new(content: Shared) -> Self {
        Self(Bytes::from_owner(Owner(content)))
    }
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }
}

impl ChunkReader for Source {
    type T = <Bytes as ChunkReader>::T;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        // Writers keep pages near 1 MiB, however well they compress.
        let most = (4 << 20) + 1024 * Length::len(self);
        let header = self.0.get(start as usize..).filter(|rest| rest.len() > FOOTER_BYTES);
        match header.and_then(largest_claim) {
            Some(claim) if claim > most => {
                Err(ParquetError::General(format!("the page at byte {start} claims a size of {claim}")))
            }
            _ => self.0.get_read(start),
        }
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.0.get_bytes(start, length)
    }
}

/// The file's last bytes, which are read in the same way and are no page.
const FOOTER_BYTES: usize = 8;

/// The larger of a page's unpacked size and its number of values. In Thrift's compact form, a header is the
/// page's type, its two sizes, perhaps a checksum, and a struct that starts with that number.
fn largest_claim(mut header: &[u8]) -> Option<u64> {
    let (_kind, unpacked_bytes) = (integer(&mut header)?, integer(&mut header)?);
    let (_packed_bytes, _checksum) = (integer(&mut header), integer(&mut header));
    let values = header.get(1..).and_then(|mut fields| integer(&mut fields));
    Some(unpacked_bytes.max(values.unwrap_or(0)))
}

/// The magnitude of the next field, if it is a 32-bit integer.
fn integer(fields: &mut &[u8]) -> Option<u64> {
    let digits = fields.strip_prefix(&[0x15])?;
    let (digits, rest) = digits.split_at(1 + digits.iter().position(|digit| digit & 0x80 == 0)?);
    *fields = rest;
    Some(digits.iter().rev().fold(0u64, |high, digit| high.saturating_mul(128) | u64::from(digit & 0x7f)) / 2)
}
