//! Records as the bytes of a file. `docs/index-files.md` describes them.

use std::sync::Arc;

use warpnear_core::internal::{check_host_memory, try_extend, try_reserve};
use warpnear_store::internal::damaged;

use crate::{Attribute, Error, Key, Record, Result};

/// The byte before each value.
const NONE: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INTEGER: u8 = 3;
const FLOAT: u8 = 4;
const TEXT: u8 = 5;
const LIST: u8 = 6;
const BYTES: u8 = 7;

#[derive(Default)]
pub(crate) struct Encoder(pub Vec<u8>);

impl Encoder {
    /// The attributes' sorted names, which records then give by number.
    pub fn names(&mut self, names: &[&Arc<str>]) -> Result<()> {
        self.count(names.len())?;
        names.iter().try_for_each(|name| self.sized(name.as_bytes()))
    }

    pub fn slot(&mut self, record: Option<&Record>, names: &[&Arc<str>]) -> Result<()> {
        let Some(Record { key, attributes, payload }) = record else { return self.put(&[NONE]) };
        self.value(&match key {
            Key::Integer(number) => Attribute::Integer(*number),
            Key::Text(text) => Attribute::Text(text.clone()),
        })?;
        self.count(attributes.len())?;
        for (name, value) in attributes {
            self.count(names.binary_search(&name).expect("every name is listed"))?;
            self.value(value)?;
        }
        self.put(&[if payload.is_some() { BYTES } else { NONE }])?;
        payload.as_ref().map_or(Ok(()), |payload| self.sized(payload))
    }

    fn value(&mut self, value: &Attribute) -> Result<()> {
        match value {
            Attribute::Bool(flag) => self.put(&[if *flag { TRUE } else { FALSE }]),
            Attribute::Integer(number) => self.put(&[INTEGER]).and(self.put(&number.to_le_bytes())),
            Attribute::Float(number) => self.put(&[FLOAT]).and(self.put(&number.to_le_bytes())),
            Attribute::Text(text) => self.put(&[TEXT]).and(self.sized(text.as_bytes())),
            Attribute::List(values) => {
                self.put(&[LIST]).and(self.count(values.len()))?;
                values.iter().try_for_each(|value| self.value(value))
            }
        }
    }

    fn sized(&mut self, bytes: &[u8]) -> Result<()> {
        self.count(bytes.len()).and(self.put(bytes))
    }

    fn count(&mut self, mut count: usize) -> Result<()> {
        while count >= 0x80 {
            self.put(&[count as u8 | 0x80])?;
            count >>= 7;
        }
        self.put(&[count as u8])
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        try_reserve(&mut self.0, bytes.len()).map(|()| self.0.extend_from_slice(bytes))
    }
}

/// The bytes that are left. It takes memory only for what it has read.
pub(crate) struct Decoder<'a>(pub &'a [u8]);

fn malformed() -> Error {
    damaged("its keys, attributes and payloads cannot be read")
}

impl<'a> Decoder<'a> {
    pub fn names(&mut self) -> Result<Vec<Arc<str>>> {
        let names = self.several(Self::text)?;
        if names.is_sorted_by(|a, b| a < b) { Ok(names) } else { Err(malformed()) }
    }

    pub fn slot(&mut self, names: &[Arc<str>]) -> Result<Option<Record>> {
        let key = match self.byte()? {
            NONE => return Ok(None),
            INTEGER => Key::Integer(i64::from_le_bytes(self.word()?)),
            TEXT => Key::Text(self.text()?),
            _ => return Err(malformed()),
        };
        let attributes = self
            .several(|own| Ok((names.get(own.count()?).ok_or_else(malformed)?.clone(), own.value(true)?)))?;
        let payload = match self.byte()? {
            NONE => None,
            BYTES => Some(self.sized()?.into()),
            _ => return Err(malformed()),
        };
        match attributes.is_sorted_by(|a, b| a.0 < b.0) {
            true => Ok(Some(Record { key, attributes, payload })),
            false => Err(malformed()),
        }
    }

    fn value(&mut self, may_be_list: bool) -> Result<Attribute> {
        Ok(match self.byte()? {
            tag @ (FALSE | TRUE) => Attribute::Bool(tag == TRUE),
            INTEGER => Attribute::Integer(i64::from_le_bytes(self.word()?)),
            FLOAT => Attribute::Float(f64::from_le_bytes(self.word()?)),
            TEXT => Attribute::Text(self.text()?),
            LIST if may_be_list => Attribute::List(self.several(|own| own.value(false))?.into()),
            _ => return Err(malformed()),
        })
    }

    fn several<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        (0..self.count()?).try_for_each(|_| try_extend(&mut all, [read(self)?])).map(|()| all)
    }

    fn text(&mut self) -> Result<Arc<str>> {
        str::from_utf8(self.sized()?).map(Arc::from).map_err(|_| malformed())
    }

    /// Its caller is about to copy them.
    fn sized(&mut self) -> Result<&'a [u8]> {
        let count = self.count()?;
        let bytes = self.0.split_off(..count).ok_or_else(malformed)?;
        check_host_memory(count).map(|()| bytes)
    }

    fn count(&mut self) -> Result<usize> {
        let mut count = 0;
        for shift in (0..usize::BITS).step_by(7) {
            let byte = self.byte()?;
            count |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(count);
            }
        }
        Err(malformed())
    }

    fn word(&mut self) -> Result<[u8; 8]> {
        self.0.split_off(..8).and_then(|word| word.try_into().ok()).ok_or_else(malformed)
    }

    fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or_else(malformed)
    }
}
