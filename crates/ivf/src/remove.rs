//! Removing and replacing rows by id.

use warpnear_core::internal::{try_collect, try_extend, try_vec};
use warpnear_kernels::ivf::change::Move;
use warpnear_quant::internal::NO_CLUSTER;
use warpnear_search::Filter;
use warpnear_tensor::{Error, Result, Vectors};

use crate::ids::{NewIds, locate, place};
use crate::{AddReport, IdStorage, Ids, Index};

impl Index {
    pub(crate) fn remove_ids(&mut self, ids: &[i64]) -> Result<usize> {
        if self.id_storage() == IdStorage::None {
            return Err(Error::InvalidInput(
                "this index keeps no ids to remove rows by; choose another id storage".into(),
            ));
        }
        self.all_or_nothing(|index, _| index.take_out(&index.places_with(ids)?, 0))
    }

    pub(crate) fn replace(&mut self, rows: Vectors<'_>, ids: Ids<'_>) -> Result<AddReport> {
        self.check_rows(rows)?;
        let offer = self.checked_offer(rows, None, ids)?;
        let NewIds::Given(ids) = offer.ids else { unreachable!("an upsert has ids") };
        let ids = ids.to_vec()?;
        // The old rows go last, when nothing can fail any more.
        self.all_or_nothing(|index, former| {
            index.prepare_for(rows, former)?;
            let old_lengths = index.lists.lengths().to_vec();
            let mut appended = index.append(offer, true, former)?;
            let (lists, mut report) = (appended.lists.take().unwrap_or_default(), appended.report(ids.len()));
            let added = || ids.iter().copied().zip(&lists).filter(|&(_, &list)| list != NO_CLUSTER);
            let mut gone = index.places_with(&try_collect(added().map(|(id, _)| id))?)?;
            gone.retain(|&place| locate(place).1 < old_lengths[locate(place).0] as usize);
            if Filter::allow(added().map(|(id, _)| id))?.named() < report.added {
                let mut ends = old_lengths;
                let mut new = try_collect(added().map(|(id, &list)| {
                    ends[list as usize] += 1;
                    (id, place(list as usize, ends[list as usize] as usize - 1))
                }))?;
                new.sort_by_key(|&(id, _)| id);
                try_extend(
                    &mut gone,
                    new.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| pair[0].1),
                )?;
                gone.sort_unstable();
            }
            report.replaced = gone.len();
            match index.renew_if_due(report.added, &gone, former)? {
                true => index.note_change(report.added)?,
                false => _ = index.take_out(&gone, report.added)?,
            }
            Ok(report)
        })
        .map_err(|error| self.explained(error, rows.rows()))
    }

    /// Removes the rows at these ascending places, and returns how many there were. It ends a change that has `added`
    /// others. After a failure no row has moved.
    fn take_out(&mut self, gone: &[i64], added: usize) -> Result<usize> {
        if gone.is_empty() {
            return self.note_change(added).map(|()| 0);
        }
        let (moves, lengths) = fill_holes(gone, self.lists.lengths())?;
        self.note_removal(added, gone, &lengths)?;
        self.follow_removal(gone, &moves)?;
        self.note_places(gone.iter().copied());
        let Self { model, lists, originals, .. } = self;
        let twin = originals.as_mut().map(|kept| &mut *kept.rows);
        let shifts = twin.map(|Self { model, lists, .. }| lists.prepare_shift(model, &moves)).transpose()?;
        lists.prepare_shift(model, &moves)?()?;
        shifts.map_or(Ok(()), |shift| shift())?;
        self.history.recent.follow(&moves, &lengths);
        if self.id_storage() == IdStorage::Host {
            for Move { list, from, to, .. } in moves {
                self.host_ids[list as usize].swap(from as usize, to as usize);
            }
        }
        self.truncate(&lengths);
        Ok(gone.len())
    }
}

/// The moves by which each list's last rows fill its holes, and the lengths that the lists are then cut to.
fn fill_holes(gone: &[i64], lengths: &[u32]) -> Result<(Vec<Move>, Vec<u32>)> {
    let (mut moves, mut kept) = (try_vec(gone.len())?, try_collect(lengths.iter().copied())?);
    moves.clear();
    for gone in gone.chunk_by(|&a, &b| locate(a).0 == locate(b).0) {
        let list = locate(gone[0]).0;
        kept[list] -= gone.len() as u32;
        let (holes, late) = gone.split_at(gone.partition_point(|&place| (place as u32) < kept[list]));
        let mut late = late.iter().map(|&place| place as u32).peekable();
        let last = (kept[list]..lengths[list]).filter(|offset| late.next_if_eq(offset).is_none());
        moves.extend(last.zip(holes).map(|(from, &to)| Move {
            list: list as u32,
            from,
            to: to as u32,
            rows: 1,
        }));
    }
    Ok((moves, kept))
}
