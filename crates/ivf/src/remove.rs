//! Removing and replacing rows by id.

use std::collections::HashMap;

use warpnear_kernels::ivf::change::Move;
use warpnear_quant::internal::NO_CLUSTER;
use warpnear_tensor::{Device, Error, Filter, Result, Vectors};

use crate::marks::Marks;
use crate::{AddReport, Column, IdStorage, Index};

impl Index {
    /// Removes every row that has one of these ids, and returns how many there were. Other ids are ignored.
    ///
    /// Each list's last rows fill its holes, so searches never pass over removed rows, and their memory is
    /// reused or freed. Each call reads through the index's ids, so remove many at once.
    pub fn remove<'a>(&mut self, ids: impl Into<Column<'a, i64>>) -> Result<usize> {
        if self.id_storage() == IdStorage::None {
            return Err(Error::InvalidInput(
                "this index keeps no ids to remove rows by; choose another id storage".into(),
            ));
        }
        let doomed = Filter::allow(ids.into().view("ids")?.to_vec()?)?;
        self.all_or_nothing(|index, _| index.take_out(&index.mark(&doomed)?))
    }

    /// Like [`add_with_ids`](Self::add_with_ids), and removes the rows that had those ids.
    ///
    /// Of new rows that share an id, the last stays. A row that is skipped replaces nothing.
    pub fn upsert<'a>(
        &mut self,
        rows: impl Into<Vectors<'a>>,
        ids: impl Into<Column<'a, i64>>,
    ) -> Result<AddReport> {
        let (rows, ids) = (rows.into(), ids.into());
        self.check_rows(rows)?;
        let offer = self.checked_offer(rows, None, ids.into())?;
        let (ids, old_lengths) = (ids.view("ids")?.to_vec()?, self.lists.lengths().to_vec());
        // The old rows go last, when nothing can fail any more.
        self.all_or_nothing(|index, former| {
            let mut appended = index.append(offer, true, former)?;
            let (lists, mut report) = (appended.lists.take().unwrap_or_default(), appended.report(ids.len()));
            let added = || ids.iter().zip(&lists).filter(|&(_, &list)| list != NO_CLUSTER);
            let named = Filter::allow(added().map(|(id, _)| id))?;
            let mut marks = index.mark(&named)?;
            let (mut ends, mut latest) = (old_lengths, HashMap::new());
            let has_repeats = named.named() < report.added;
            let room = if has_repeats { named.named() } else { 0 };
            latest.try_reserve(room).map_err(|_| Error::out_of_memory(&Device::cpu(), 24 * room))?;
            for (id, &list) in added() {
                let (list, offset) = (list as usize, ends[list as usize] as usize);
                ends[list] += 1;
                marks.set(list, offset, false);
                if has_repeats && let Some((list, offset)) = latest.insert(id, (list, offset)) {
                    marks.set(list, offset, true);
                }
            }
            report.replaced = index.take_out(&marks)?;
            Ok(report)
        })
    }

    /// Removes the marked rows, and returns how many there were. After a failure nothing has changed.
    fn take_out(&mut self, marks: &Marks) -> Result<usize> {
        let ((moves, lengths), before) = (marks.removal(self.lists.lengths())?, self.len);
        self.lists.shift(&self.model, &moves)?;
        self.history.recent.follow(&moves, &lengths);
        if self.id_storage() == IdStorage::Host {
            for Move { list, from, to, .. } in moves {
                self.host_ids[list as usize].swap(from as usize, to as usize);
            }
        }
        self.truncate(&lengths);
        Ok(before - self.len)
    }
}
