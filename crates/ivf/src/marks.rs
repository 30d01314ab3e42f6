//! A bit for each row of an index, in host memory.

use rayon::prelude::*;
use warpnear_core::internal::try_vec;
use warpnear_search::Filter;
use warpnear_search::internal::{Amendment, set_bits};
use warpnear_tensor::Result;

use crate::ids::{locate, place};
use crate::{IdStorage, Index};

/// Laid out as kernels read it: the word at which each list starts and the last one ends, and then the bits.
pub(crate) struct Marks(pub Vec<u32>);

impl Marks {
    /// The first words, for lists of these lengths.
    pub fn starts(lengths: &[u32]) -> Vec<u32> {
        let mut starts = vec![lengths.len() as u32 + 1];
        lengths.iter().for_each(|length| starts.push(starts[starts.len() - 1] + length.div_ceil(32)));
        starts
    }

    /// Marks the rows whose list and offset pass `test`.
    pub fn new(lengths: &[u32], test: impl Fn(usize, usize) -> bool + Sync) -> Result<Self> {
        let starts = Self::starts(lengths);
        let mut words = try_vec(starts[lengths.len()] as usize)?;
        let (head, mut rest) = words.split_at_mut(starts.len());
        head.copy_from_slice(&starts);
        let lists = lengths.iter().filter_map(|length| rest.split_off_mut(..length.div_ceil(32) as usize));
        Vec::from_iter(lists).into_par_iter().enumerate().for_each(|(list, bits)| {
            for offset in 0..lengths[list] as usize {
                bits[offset / 32] |= u32::from(test(list, offset)) << (offset % 32);
            }
        });
        Ok(Self(words))
    }

    /// The marks of lists that now have these lengths, given every place that has changed.
    pub fn amended(&self, lengths: &[u32], changes: &[Amendment]) -> Result<Self> {
        let starts = Self::starts(lengths);
        let mut words = try_vec(starts[lengths.len()] as usize)?;
        words[..starts.len()].copy_from_slice(&starts);
        for list in 0..lengths.len() {
            let bits = &mut words[starts[list] as usize..starts[list + 1] as usize];
            bits.iter_mut().zip(self.bits(list)).for_each(|(new, &old)| *new = old);
        }
        for &(place, is_marked) in changes {
            let (list, offset) = locate(place);
            if let Some(word) = words[starts[list] as usize..starts[list + 1] as usize].get_mut(offset / 32) {
                *word = *word & !(1 << (offset % 32)) | u32::from(is_marked) << (offset % 32);
            }
        }
        Ok(Self(words))
    }

    pub fn lists(&self) -> usize {
        self.0[0] as usize - 1
    }

    /// How many of a list's rows are marked.
    pub fn count(&self, list: usize) -> u32 {
        self.bits(list).iter().map(|word| word.count_ones()).sum()
    }

    /// The places of the marked rows, ascending.
    pub fn places(&self) -> Result<Vec<i64>> {
        let mut places = try_vec((0..self.lists()).map(|list| self.count(list) as usize).sum())?;
        places.clear();
        for list in 0..self.lists() {
            places.extend(set_bits(self.bits(list)).map(|offset| place(list, offset)));
        }
        Ok(places)
    }

    fn bits(&self, list: usize) -> &[u32] {
        &self.0[self.0[list] as usize..self.0[list + 1] as usize]
    }
}

impl Index {
    /// Marks the rows whose ids `filter` allows.
    pub(crate) fn mark(&self, filter: &Filter) -> Result<Marks> {
        match self.id_storage() {
            IdStorage::Host => {
                Marks::new(self.lists.lengths(), |list, offset| filter.allows(self.host_ids[list][offset]))
            }
            _ => self.lists.mark(&self.model, filter),
        }
    }
}
