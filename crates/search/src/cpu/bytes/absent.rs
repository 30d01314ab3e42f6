//! Processors for which products of bytes are not written.

use super::{ByteQueries, ByteRows, Rounding, Side};

#[derive(Clone, Copy, Debug)]
pub enum Unit {}

impl Unit {
    pub fn detect() -> Option<Self> {
        None
    }

    #[cfg(test)]
    pub(super) fn all() -> Vec<Self> {
        Vec::new()
    }

    pub(super) fn query_side(self) -> Side {
        match self {}
    }

    pub(super) fn round(self, _: &[f32], _: Side, _: &mut Vec<[u32; 4]>) -> Rounding {
        match self {}
    }

    pub(in crate::cpu) fn multiply(self, _: &ByteQueries, _: &ByteRows, _: usize, _: &mut [f32]) {
        match self {}
    }
}
