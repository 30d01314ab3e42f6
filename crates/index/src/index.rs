//! What every kind of index can do.

use std::any::Any;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use warpnear_core::internal::Mapping;
use warpnear_store::internal::Writer;
use warpnear_tensor::internal::finished;

use crate::change::Repeats;
use crate::files::unless_changed;
use crate::locator::Locator;
use crate::numbering::Numbering;
use crate::recall::{Calibration, Curves, EXHAUSTIVE, Efforts, check_recall};
use crate::search::{self, AnySearcher, Knob, Task};
use crate::tune::{self, TuneParams, Tuning};
use crate::{
    AddReport, Column, Device, Error, Fact, Ids, Matrix, Metric, Neighbors, NeighborsMut, RangeNeighbors,
    Request, Result, Vectors,
};

/// An index of any kind, on one device. Only warpnear's own kinds implement it.
///
/// Searches take `&self` and run side by side. A call that fails leaves the index as it was. Rows, ids and queries may
/// be on any device, and queries of any element type.
pub trait Index: Any + fmt::Debug + Send + Sync {
    /// Its name in files and on the command line: `flat`, `ivf` or `cagra`.
    fn kind(&self) -> &'static str;

    /// Where the index lives.
    fn device(&self) -> &Device;

    /// The number of rows that a search can find.
    fn len(&self) -> usize;

    /// Whether there are no such rows.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The length of each vector.
    fn dim(&self) -> usize;

    /// How nearness is measured.
    fn metric(&self) -> Metric;

    /// The bytes that the index takes on its device, spare room included. What stays in a mapped file does not count.
    fn memory_bytes(&self) -> usize;

    /// Whether it reads any of its rows from a mapped file.
    fn is_mapped(&self) -> bool {
        self.mapping().is_some()
    }

    /// The id that [`add`](Self::add) gives next: past all rows that were ever offered, and all ids ever held.
    fn next_id(&self) -> i64 {
        self.numbering().next()
    }

    /// All of the above and what is particular to the kind, by name, as `warpnear info` prints it.
    fn facts(&self) -> Vec<(&'static str, Fact)> {
        let common = [
            ("kind", Fact::text(self.kind())),
            ("rows", Fact::count(self.len())),
            ("dim", Fact::count(self.dim())),
            ("metric", Fact::text(self.metric())),
            ("next_id", Fact::Number(self.next_id())),
            ("memory_bytes", Fact::count(self.memory_bytes())),
        ];
        let mapped = self.is_mapped().then_some(("mapped", Fact::Flag(true)));
        common.into_iter().chain(self.own_facts()).chain(mapped).collect()
    }

    /// The id of each row, in no promised order.
    fn ids(&self) -> Result<Vec<i64>>;

    /// Whether a row has this id. The first call makes a map of the ids in host memory, which changes then keep up.
    fn contains(&self, id: i64) -> Result<bool>;

    /// Appends rows, numbered on from [`next_id`](Self::next_id). A row with a NaN or an infinity is skipped.
    fn add(&mut self, rows: Vectors<'_>) -> Result<AddReport> {
        self.add_with_ids(rows, Ids::NEXT)
    }

    /// Like [`add`](Self::add), with an id for each row. It does not look for rows that have the same id.
    fn add_with_ids(&mut self, rows: Vectors<'_>, ids: Ids<'_>) -> Result<AddReport> {
        insert_into(self, rows, ids, Repeats::Kept)
    }

    /// Like [`add_with_ids`](Self::add_with_ids), and removes the rows that had those ids.
    ///
    /// Of new rows that share an id, the last stays. A row that is skipped replaces nothing.
    fn upsert(&mut self, rows: Vectors<'_>, ids: Column<'_, i64>) -> Result<AddReport> {
        insert_into(self, rows, ids.into(), Repeats::Replaced)
    }

    /// Removes every row that has one of these ids, and returns how many there were. Other ids are ignored.
    fn remove(&mut self, ids: Column<'_, i64>) -> Result<usize> {
        self.check_file()?;
        let outcome = self.delete(&ids.view("ids")?.to_vec()?);
        finished(self.device(), outcome)
    }

    /// Frees the room of removed rows now. An index does so by itself before they are a seventh of all.
    fn compact(&mut self) -> Result<()> {
        Ok(())
    }

    /// The stored vector of each id, on the index's device. Of rows that share an id, it gives one.
    fn reconstruct(&self, ids: Column<'_, i64>) -> Result<Matrix<f32>> {
        let ids = ids.view("ids")?.to_vec()?;
        unless_changed(self.mapping(), || finished(self.device(), self.vectors_of(&ids)))
    }

    /// Finds about the `k` nearest rows of each query. Distances are those to the rows as they are stored, or to their
    /// originals.
    fn search(&self, queries: Vectors<'_>, k: usize, request: &Request<'_>) -> Result<Neighbors> {
        Neighbors::filled_by(self.device(), [queries.rows(), k], |out| {
            self.search_into(queries, request, out)
        })
    }

    /// Like [`search`](Self::search), into the caller's memory on any device. The shape of `out` gives `k`.
    fn search_into(&self, queries: Vectors<'_>, request: &Request<'_>, out: NeighborsMut<'_>) -> Result<()> {
        unless_changed(self.mapping(), || search::nearest(self.as_dyn(), queries, request, out))
    }

    /// Finds the rows whose distance from a query is at most `radius`, or under `ip` at least that. It misses rows as a
    /// search does.
    ///
    /// The radius is in the metric's own units: under `l2` it is squared.
    fn range_search(
        &self,
        queries: Vectors<'_>,
        radius: f32,
        request: &Request<'_>,
    ) -> Result<RangeNeighbors> {
        unless_changed(self.mapping(), || search::within(self.as_dyn(), queries, radius, request))
    }

    /// The probes or the width that find this share of the `k` nearest rows, or `None` if that takes an exact search.
    ///
    /// An index measures this itself, on a sample of its rows, and again once enough of them have changed.
    fn effort_for(&self, k: usize, recall: f64) -> Result<Option<usize>> {
        if check_recall(recall)? == 1.0 {
            return Ok(None);
        }
        Ok(Some(self.efforts()?.effort(k, recall)).filter(|&effort| effort != EXHAUSTIVE))
    }

    /// Measures searches of the sample `queries`, and finds the quickest that reaches a recall. Unless they have a filter,
    /// the index goes by these queries from then on, in place of its own rows, and its files do too.
    ///
    /// The true neighbours are those among the `originals`, as for [`Request::refine`], or else among the index's rows.
    fn tune<'a>(
        &self,
        originals: Option<Vectors<'a>>,
        queries: Vectors<'_>,
        params: &TuneParams,
    ) -> Result<Tuning<Request<'a>>> {
        unless_changed(self.mapping(), || tune::tune(self.as_dyn(), originals, queries, params))
    }

    /// Writes the index to a file that any device can load.
    ///
    /// The file is replaced in one step, so after a failure or a crash it is the old one or the new one.
    fn save(&self, path: &Path) -> Result<()> {
        self.save_with(path, &|_| Ok(()))
    }

    /// The bytes that [`save`](Self::save) writes.
    fn to_bytes(&self) -> Result<Vec<u8>> {
        self.to_bytes_with(&|_| Ok(()))
    }

    /// A copy of the index on `device`, which gives the same results.
    fn to_device(&self, device: &Device) -> Result<Box<dyn Index>>;

    // What a kind supplies besides. Its work on a card may still be queued when it returns.

    #[doc(hidden)]
    fn as_dyn(&self) -> &dyn Index;

    /// The file that it reads, if it is mapped.
    #[doc(hidden)]
    fn mapping(&self) -> Option<&Mapping>;

    /// Fails if that was changed.
    #[doc(hidden)]
    fn check_file(&self) -> Result<()> {
        self.mapping().map_or(Ok(()), Mapping::check)
    }

    #[doc(hidden)]
    fn numbering(&self) -> Numbering;

    #[doc(hidden)]
    fn own_facts(&self) -> Vec<(&'static str, Fact)>;

    #[doc(hidden)]
    fn insert(&mut self, rows: Vectors<'_>, ids: Ids<'_>, repeats: Repeats) -> Result<AddReport>;

    #[doc(hidden)]
    fn delete(&mut self, ids: &[i64]) -> Result<usize>;

    #[doc(hidden)]
    fn vectors_of(&self, ids: &[i64]) -> Result<Matrix<f32>>;

    #[doc(hidden)]
    fn locator(&self) -> &dyn Locator;

    /// What trades time for recall, unless every search is exact.
    #[doc(hidden)]
    fn knob(&self) -> Option<Knob>;

    #[doc(hidden)]
    fn searcher<'a>(&'a self, task: Task<'a>) -> Result<AnySearcher<'a>>;

    /// The setting of its knob for searches that name no effort, if it has one.
    #[doc(hidden)]
    fn own_setting(&self) -> Option<usize> {
        None
    }

    /// Unless every search is exact.
    #[doc(hidden)]
    fn calibration(&self) -> Option<&Calibration> {
        None
    }

    /// The same, if its curves may be put back after a change that has ended them.
    #[doc(hidden)]
    fn calibration_mut(&mut self) -> Option<&mut Calibration> {
        None
    }

    /// The recall that each effort reaches for these queries, or else for a sample of its own rows.
    #[doc(hidden)]
    fn measure(&self, _queries: Option<Vectors<'_>>) -> Result<Curves> {
        Ok(Curves::default())
    }

    #[doc(hidden)]
    fn efforts(&self) -> Result<Efforts> {
        match self.calibration() {
            Some(calibration) => calibration
                .efforts(|| unless_changed(self.mapping(), || finished(self.device(), self.measure(None)))),
            None => Ok(Arc::<Curves>::default().into()),
        }
    }

    /// `None` without the memory to measure, which must not stop a change or a save.
    #[doc(hidden)]
    fn affordable_efforts(&self) -> Result<Option<Efforts>> {
        match self.efforts() {
            Err(Error::OutOfMemory { .. }) => Ok(None),
            efforts => efforts.map(Some),
        }
    }

    /// What a copy on `device` starts with. A card measures far sooner than a CPU would.
    #[doc(hidden)]
    fn calibration_for(&self, device: &Device) -> Result<Calibration> {
        if device.is_cpu() && !self.device().is_cpu() {
            self.affordable_efforts()?;
        }
        Ok(self.calibration().cloned().unwrap_or_default())
    }

    /// How many candidates the task's originals must rank for its recall; 0 if any number will do.
    #[doc(hidden)]
    fn candidates(&self, _task: Task<'_>) -> Result<usize> {
        Ok(0)
    }

    /// Whether it refines with original vectors of its own.
    #[doc(hidden)]
    fn keeps_originals(&self) -> bool {
        false
    }

    /// Whether refining could improve on its codes.
    #[doc(hidden)]
    fn is_lossy(&self) -> bool {
        false
    }

    /// Refuses vectors of its dimension that are not the rows which it has under their row numbers.
    #[doc(hidden)]
    fn check_originals(&self, originals: Vectors<'_>) -> Result<()>;

    #[doc(hidden)]
    fn write(&self, out: &mut Writer<'_>) -> Result<()>;

    /// [`save`](Self::save), with `more` fields of the caller's.
    #[doc(hidden)]
    fn save_with(&self, path: &Path, more: &dyn Fn(&mut Writer<'_>) -> Result<()>) -> Result<()> {
        Writer::save(path, self.kind(), |out| write_with(self.as_dyn(), out, more))
    }

    #[doc(hidden)]
    fn to_bytes_with(&self, more: &dyn Fn(&mut Writer<'_>) -> Result<()>) -> Result<Vec<u8>> {
        Writer::to_bytes(self.kind(), |out| write_with(self.as_dyn(), out, more))
    }
}

fn write_with(
    index: &dyn Index,
    out: &mut Writer<'_>,
    more: &dyn Fn(&mut Writer<'_>) -> Result<()>,
) -> Result<()> {
    unless_changed(index.mapping(), || index.write(out)).and_then(|()| more(out))
}

impl dyn Index {
    /// The index as its own kind, if that is `T`.
    pub fn downcast_ref<T: Index>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }

    /// The same, to change it.
    pub fn downcast_mut<T: Index>(&mut self) -> Option<&mut T> {
        (self as &mut dyn Any).downcast_mut()
    }
}

fn insert_into(
    index: &mut (impl Index + ?Sized),
    rows: Vectors<'_>,
    ids: Ids<'_>,
    repeats: Repeats,
) -> Result<AddReport> {
    index.check_file()?;
    let device = index.device().clone();
    device.in_context(|| finished(&device, index.insert(rows, ids, repeats)))
}
