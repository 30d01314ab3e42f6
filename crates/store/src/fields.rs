//! Reading an index file. `docs/index-files.md` describes the format.

use std::borrow::Cow;
use std::fmt::Display;

use bytemuck::Pod;
use crc32fast::Hasher;
use rayon::prelude::*;
use warpnear_core::internal::{Mapping, let_go, pieces};
use warpnear_core::{Error, Result};

use crate::content::values_of;

/// How every index file starts.
pub const MAGIC: &[u8; 8] = b"WARPNEAR";
pub(crate) const VERSION: u64 = 2;
pub(crate) const NAME_BYTES: usize = 24;
/// Each field is padded to a multiple of this.
pub(crate) const ALIGNMENT: usize = 8;
/// The last field: the CRC-32 of every byte before its value.
pub(crate) const CHECKSUM: &str = "checksum";

/// A thread takes the checksum of this many bytes at a time.
const SHARE_BYTES: usize = 1 << 20;

/// What becomes of a file's large fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// They are copied into memory.
    Copied,
    /// Those that would be in the host's memory stay where they lie.
    Mapped,
}

/// The fields of a file whose version and checksum are right.
pub struct Fields<'a> {
    named: Vec<(&'a [u8], &'a [u8])>,
    access: Access,
}

/// The error for a file that no save can have written.
pub fn damaged(sign: impl Display) -> Error {
    Error::InvalidInput(format!("the index is damaged: {sign}; restore it from a copy, or build it again"))
}

impl<'a> Fields<'a> {
    /// Checks a whole file, unless `check_fit` finds too little memory. That is asked before the long pass for the
    /// checksum, so it must go by the sizes of fields, and any other complaint of its own is ignored.
    pub fn read_for(
        file: &'a [u8],
        access: Access,
        check_fit: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Self> {
        if !MAGIC.starts_with(&file[..file.len().min(MAGIC.len())]) {
            return Err(Error::InvalidInput(
                "it is not a warpnear index, or its first bytes were changed; name a saved index".into(),
            ));
        }
        let cut =
            || damaged(format!("it is cut short at {} bytes, or a length in it was changed", file.len()));
        let (version, mut rest) = file.get(MAGIC.len()..).and_then(split_number).ok_or_else(cut)?;
        if version > VERSION {
            return Err(Error::InvalidInput(format!(
                "the index is of format version {version}, from a later warpnear, or damaged; \
                 this one reads up to version {VERSION}, so upgrade it"
            )));
        }
        if access == Access::Mapped && Mapping::holding(file).is_none() {
            return Err(Error::InvalidInput("only a regular file can be mapped; save it as one".into()));
        }
        let mut fields = Self { named: Vec::new(), access };
        loop {
            let (name, value, after) = split_field(rest).ok_or_else(cut)?;
            if name == CHECKSUM.as_bytes() {
                if let Err(error @ Error::OutOfMemory { .. }) = check_fit(&fields) {
                    return Err(error);
                }
                let covered = &file[..file.len() - rest.len() + NAME_BYTES + size_of::<u64>()];
                return match (value == u64::from(checksum(covered)?).to_le_bytes(), after.len()) {
                    (false, _) => Err(damaged("its checksum does not match, so it was changed")),
                    (true, 0) => Ok(fields),
                    (true, extra) => Err(damaged(format!("it was changed: {extra} bytes follow its end"))),
                };
            }
            if name.is_empty() {
                return Err(damaged("it was changed: a field has no name"));
            }
            fields.named.push((name, value));
            rest = after;
        }
    }

    /// Checks a whole file that must hold this kind of index, and is to be copied.
    pub fn read_kind(file: &'a [u8], kind: &str) -> Result<Self> {
        Self::read_kind_for(file, (kind, Access::Copied), |_| Ok(()))
    }

    /// Like [`read_for`](Self::read_for), for a file that must hold this kind of index.
    pub fn read_kind_for(
        file: &'a [u8],
        (kind, access): (&str, Access),
        check_fit: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Self> {
        let is_that_kind = |fields: &Self| match fields.text("kind")? {
            found if found == kind => Ok(()),
            found => Err(Error::InvalidInput(format!(
                "the index is of the kind {found:?}, not {kind:?}; load it as that kind"
            ))),
        };
        let fields =
            Self::read_for(file, access, |fields| is_that_kind(fields).and_then(|()| check_fit(fields)))?;
        is_that_kind(&fields).map(|()| fields)
    }

    /// Whether the large fields are to stay in the file, which is then a [`Mapping`].
    pub fn is_mapped(&self) -> bool {
        self.access == Access::Mapped
    }

    /// Whether a file starts as one of this kind does. Nothing else is checked.
    pub fn claims_kind(file: &[u8], kind: &str) -> bool {
        Fields::peek(file, "kind") == Some(kind.as_bytes())
    }

    /// What a file claims for a field, without the long pass for its checksum.
    pub fn peek(file: &'a [u8], name: &str) -> Option<&'a [u8]> {
        let first = file.strip_prefix(MAGIC).and_then(split_number).and_then(|(_, rest)| split_field(rest));
        let mut fields = std::iter::successors(first, |&(.., rest)| split_field(rest))
            .take_while(|field| !field.0.is_empty());
        fields.find(|&(found, ..)| found == name.as_bytes()).map(|(_, value, _)| value)
    }

    /// A field that may be absent.
    pub fn find(&self, name: &str) -> Option<&'a [u8]> {
        self.named.iter().find(|(found, _)| *found == name.as_bytes()).map(|&(_, value)| value)
    }

    fn bytes(&self, name: &str) -> Result<&'a [u8]> {
        self.find(name).ok_or_else(|| damaged(format!("it has no field `{name}`")))
    }

    /// A field of text.
    pub fn text(&self, name: &str) -> Result<&'a str> {
        str::from_utf8(self.bytes(name)?).map_err(|_| damaged(format!("`{name}` is not text")))
    }

    /// What a field of text names, among `choices`.
    pub fn choice<T, Name: Display>(
        &self,
        name: &str,
        choices: impl IntoIterator<Item = (T, Name)>,
    ) -> Result<T> {
        let text = self.text(name)?;
        let found = choices.into_iter().find(|(_, known)| known.to_string() == text);
        let unknown =
            || Error::InvalidInput(format!("the index's {name} is {text:?}; upgrade warpnear to read it"));
        found.map(|(choice, _)| choice).ok_or_else(unknown)
    }

    /// A field of one number.
    pub fn number(&self, name: &str) -> Result<usize> {
        let number = self.matrix::<u64>(name, [1, 1])?[0];
        number.try_into().map_err(|_| damaged(format!("`{name}` is {number}")))
    }

    /// A field of any number of values.
    pub fn array<T: Pod>(&self, name: &str) -> Result<Cow<'a, [T]>> {
        self.matrix(name, [self.bytes(name)?.len() / size_of::<T>(), 1])
    }

    /// A field that must hold this many rows and columns.
    pub fn matrix<T: Pod>(&self, name: &str, [rows, columns]: [usize; 2]) -> Result<Cow<'a, [T]>> {
        let bytes = self.bytes(name)?;
        if rows.saturating_mul(columns).saturating_mul(size_of::<T>()) != bytes.len() {
            return Err(damaged(format!("`{name}` has {} bytes for {rows} × {columns} values", bytes.len())));
        }
        values_of(bytes)
    }
}

/// No more than a piece of a mapped file is resident at a time.
fn checksum(bytes: &[u8]) -> Result<u32> {
    let of_share = |share: &[u8]| Hasher::new_with_initial_len(crc32fast::hash(share), share.len() as u64);
    let joined = |mut first: Hasher, second: Hasher| {
        first.combine(&second);
        first
    };
    let mut whole = Hasher::new();
    for piece in pieces(bytes.len(), 1) {
        let piece = &bytes[piece?];
        whole.combine(&piece.par_chunks(SHARE_BYTES).map(of_share).reduce(Hasher::new, joined));
        let_go(piece);
    }
    Ok(whole.finalize())
}

fn split_number(bytes: &[u8]) -> Option<(u64, &[u8])> {
    bytes.split_first_chunk().map(|(number, rest)| (u64::from_le_bytes(*number), rest))
}

/// The first field's name and value, and what follows it.
fn split_field(bytes: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let (name, rest) = bytes.split_at_checked(NAME_BYTES)?;
    let (length, rest) = split_number(rest)?;
    let length = usize::try_from(length).ok()?;
    let (padded, rest) = rest.split_at_checked(length.checked_next_multiple_of(ALIGNMENT)?)?;
    Some((name.split(|&byte| byte == 0).next()?, &padded[..length], rest))
}
