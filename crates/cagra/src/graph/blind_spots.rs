//! Giving entries to the regions that walks do not find.
//!
//! One stray link makes a cluster reachable, yet no walk is led there. So some rows are searched for, and those whose
//! walks end nowhere near them become entries.

use std::collections::HashSet;
use std::ops::Range;

use warpnear_core::internal::{reserved, try_collect, try_extend};
use warpnear_search::internal::Picked;
use warpnear_tensor::{ElementType, Result, Vectors};

use super::Entries;
use super::probe::{Misses, Probe, first_links};
use crate::sample::sample_of;

/// Each round searches for twice as many rows as the last: from this many, up to one row in `SPARSEST`, or up to all
/// while groups are missed.
const FIRST_SAMPLE: usize = 2048;
const SPARSEST: usize = 8;

/// A round is the last if it misses no more than one row in this many, and the group of one in `FEW_STRANDED`.
const FEW_MISSES: usize = 256;
const FEW_STRANDED: usize = 1024;

/// If the group of one row in this many is missed, entries are too dear a remedy.
const MANY_STRANDED: usize = 100;

/// So they are once a graph of n rows has this many times √n.
const MANY_ENTRIES: usize = 4;

/// New entries draw other rows' walks aside, so all rows may have to be searched for this many times.
const MOST_FULL_ROUNDS: usize = 3;

/// What a graph needs so that walks find its rows.
#[allow(clippy::large_enum_variant)] // one is returned, and none is stored
pub(super) enum Cover {
    /// All of its entries, if it needs more.
    Entries(Option<Entries>),
    Bridges,
}

impl Probe<'_> {
    /// Searches for the rows from `first` on. The answer is `Bridges` only if the caller `can_bridge`.
    pub fn cover_new(self, entries: &Entries, first: usize, can_bridge: bool) -> Result<Cover> {
        let new = first..self.rows.rows();
        let mut count = new.len() / SPARSEST;
        if first > 0 && count < FIRST_SAMPLE {
            // A new group shows in rows whose nearest is new too. A few later rows seldom have that otherwise.
            let column = self.links.view(new.end).slice_columns(0..1)?.bytes();
            let rows = try_collect(new.start as u32..new.end as u32)?;
            let nearest = Picked::new(Vectors::from_bytes(column, ElementType::F32), &rows)?.to_floats()?;
            count = count.max(nearest.into_iter().filter(|link| link.to_bits() as usize >= first).count());
        }
        // A group that is smaller than the degree links to others, and they link back.
        let room = new.len() / self.config.degree;
        // A few rows are no reason to link all again, until their like have made the entries too many.
        let matters = SPARSEST * new.len() >= new.end || entries.rows.len() > MANY_ENTRIES * new.end.isqrt();
        self.cover(entries, new, count, room, can_bridge && matters)
    }

    /// Searches for the groups among all rows.
    pub fn cover_groups(self, entries: &Entries, can_bridge: bool) -> Result<Cover> {
        self.cover(entries, 0..self.rows.rows(), self.rows.rows() / SPARSEST, 0, can_bridge)
    }

    /// All entries, if the groups of these rows need more.
    pub fn cover_rows(self, entries: &Entries, rows: &[u32]) -> Result<Option<Entries>> {
        let groups = self.misses(entries, rows)?.groups;
        let all = entries.rows.iter().chain(&groups).copied();
        (!groups.is_empty()).then(|| Entries::new(self.rows, all)).transpose()
    }

    /// The first round searches for up to `count` rows. Those that are lost may get `room` entries.
    fn cover(
        self,
        entries: &Entries,
        among: Range<usize>,
        count: usize,
        mut room: usize,
        can_bridge: bool,
    ) -> Result<Cover> {
        let (mut covering, mut count, mut full_rounds) = (None, count.min(FIRST_SAMPLE), 0);
        let largest = among.len() / SPARSEST;
        while count > 0 && full_rounds < MOST_FULL_ROUNDS {
            let entries = covering.as_ref().unwrap_or(entries);
            let sample = try_collect(sample_of(among.clone(), count, self.config.seed ^ count as u64))?;
            let Misses { lost, stranded, groups: mut chosen, .. } = self.misses(entries, &sample)?;
            if can_bridge && covering.is_none() && MANY_STRANDED * stranded > count {
                return Ok(Cover::Bridges);
            }
            let has_lost = room > 0 && count <= largest && FEW_MISSES * lost.len() > count;
            let has_stranded = FEW_STRANDED * stranded > count;
            if !has_lost && !has_stranded {
                break;
            }
            if has_lost {
                let apart = self.apart(&lost)?;
                try_extend(&mut chosen, apart.iter().copied().take(room))?;
                room = room.saturating_sub(apart.len());
            }
            try_extend(&mut chosen, entries.rows.iter().copied())?;
            covering = Some(Entries::new(self.rows, chosen)?);
            full_rounds += usize::from(count == among.len());
            count = match has_stranded {
                true => among.len().min(2 * count),
                false if room == 0 || count == largest => 0,
                false => largest.min(2 * count),
            };
        }
        Ok(Cover::Entries(covering))
    }

    /// As many of `rows` as share no link, since one entry will do for a neighbourhood.
    fn apart(self, rows: &[u32]) -> Result<Vec<u32>> {
        let (mut covered, mut chosen) = (HashSet::new(), Vec::new());
        for (&row, list) in rows.iter().zip(self.links.read(rows)?.chunks_exact(self.links.columns)) {
            if !first_links(list).any(|link| covered.contains(&link)) {
                reserved::<u32>(covered.try_reserve(list.len()), covered.len())?;
                covered.extend(first_links(list));
                try_extend(&mut chosen, [row])?;
            }
        }
        Ok(chosen)
    }
}
