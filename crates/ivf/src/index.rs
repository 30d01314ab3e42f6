//! The index, and what it tells about itself.

use std::sync::{Arc, Mutex, OnceLock};

use rayon::prelude::*;
use warpnear_core::internal::try_collect;
use warpnear_index::internal::{
    AnySearcher, Calibration, Curves, Effort, IdMap, Knob, Locator, Mapping, Numbering, Repeats, Task,
    Writer, any_searcher,
};
use warpnear_index::{AddReport, Fact, Ids};
use warpnear_quant::internal::{Coder, Rotator};
use warpnear_quant::{Codec, Quantizer};
use warpnear_search::internal::Journal;
use warpnear_tensor::internal::finished;
use warpnear_tensor::{Device, ElementType, Matrix, Metric, Result, Vectors};

use crate::ids::total;
use crate::lists::{self, Lists};
use crate::model::{Encoding, Model};
use crate::originals::{Kept, RecentRows, Witnesses};
use crate::params::{PROBES, check_probes};
use crate::range::RangeFit;
use crate::recall::{ByTopic, Checkpoint};
use crate::selection::Occupancy;
use crate::training::Training;
use crate::transform::Transform;
use crate::{IdStorage, IndexParams, SearchParams};

/// An inverted-file index on one device.
///
/// Within the lists that it probes, a search is exact for the rows as [`reconstruct`](Self::reconstruct) gives them.
/// RaBitQ corrects those distances into unbiased estimates of the true ones.
/// Without a filter, ties go to the nearer list, then to its earlier row.
///
/// A new row goes to the list of its nearest centroid. A few rows beyond a codec's trained range are clamped. If they
/// are many, the range follows them and the stored rows are encoded again. It is an error if the range came from the
/// caller or a Faiss file, or if no range suits both old and new rows. So are values that `f16` or a direct codec cannot
/// hold. Each list's last rows fill the holes of a removal, so there is nothing to compact.
///
/// With default [`lists`](IndexParams::lists), an append may train the index again. That takes about half a build's time, and
/// memory for both the old lists and the new.
pub struct Index {
    pub(crate) model: Model,
    pub(crate) lists: Box<dyn Lists>,
    /// Each list's ids under [`IdStorage::Host`]; otherwise empty.
    pub(crate) host_ids: Vec<Vec<i64>>,
    pub(crate) len: usize,
    pub(crate) probes: Option<usize>,
    pub(crate) originals: Option<Kept>,
    /// How many candidates those rank for each result, unless a search names that or a recall.
    pub(crate) oversample: Option<f64>,
    pub(crate) history: History,
    pub(crate) id_map: IdMap,
    pub(crate) journal: Journal,
    pub(crate) cache: Cache,
}

/// What the index remembers of the calls that changed it.
#[derive(Clone, Default)]
pub(crate) struct History {
    pub numbering: Numbering,
    pub range_fit: RangeFit,
    pub recent: RecentRows,
    /// None if the lists are the caller's, and so have to stay.
    pub training: Option<Training>,
    pub calibration: Calibration,
    pub checkpoint: Checkpoint,
}

/// What searches have worked out from the rows, until those change.
#[derive(Default)]
pub(crate) struct Cache {
    pub occupancy: OnceLock<Occupancy>,
    pub witnesses: OnceLock<Witnesses>,
    pub centroid_length: OnceLock<f32>,
    /// Some rows of the originals that the caller lent last, and the curves under those.
    pub refined_curves: Mutex<Option<(Vec<u8>, Arc<Curves>)>>,
}

/// Where a change that puts a new index in place of the old keeps the old, in case it fails later.
pub(crate) type Former = Option<Box<Index>>;

impl Index {
    #[doc(hidden)]
    pub const KIND: &'static str = "ivf";

    /// An empty index. Work on the device may still be queued.
    pub(crate) fn new(model: Model) -> Result<Self> {
        let host_lists = if model.id_storage == IdStorage::Host { model.lists() } else { 0 };
        Ok(Self {
            lists: lists::new(&model)?,
            model,
            host_ids: try_collect((0..host_lists).map(|_| Vec::new()))?,
            len: 0,
            probes: None,
            originals: None,
            oversample: None,
            history: History::default(),
            id_map: IdMap::default(),
            journal: Journal::default(),
            cache: Cache::default(),
        })
    }

    /// An index without rows that has this model, and all else of this one. It is to take this one's rows, so those must fit.
    pub(crate) fn emptied(&self, model: Model) -> Result<Self> {
        self.shape_on(&model.device).check_fit(self.len)?;
        let (probes, oversample, history) = (self.probes, self.oversample, self.history.clone());
        let mut empty = Self { probes, oversample, history, ..Self::new(model)? };
        self.originals
            .as_ref()
            .map_or(Ok(()), |kept| empty.keep_originals_as(kept.place, kept.codec, kept.element()))?;
        Ok(empty)
    }

    /// Runs a change and waits for it. If it fails, whatever it has appended is taken back.
    pub(crate) fn all_or_nothing<T>(
        &mut self,
        change: impl FnOnce(&mut Self, &mut Former) -> Result<T>,
    ) -> Result<T> {
        warpnear_index::Index::check_file(self)?;
        let (device, lengths) = (self.device().clone(), try_collect(self.lists.lengths().iter().copied())?);
        let (history, mut former) = (self.history.clone(), None);
        self.cache = Cache::default();
        finished(&device, change(self, &mut former)).inspect(|_| self.note_resizing(&lengths)).or_else(
            |error| {
                if let Some(former) = former {
                    *self = *former;
                }
                self.truncate(&lengths);
                (self.history, self.id_map) = (history, IdMap::default());
                finished(&device, Err(error))
            },
        )
    }

    /// Part of a change, which puts back the first index that it replaced if it fails.
    pub(crate) fn replace_with(&mut self, other: Self, former: &mut Former) {
        let old = std::mem::replace(self, other);
        former.get_or_insert_with(|| Box::new(old));
    }

    /// Cuts the lists to these lengths.
    pub(crate) fn truncate(&mut self, lengths: &[u32]) {
        self.lists.truncate(lengths);
        self.cache = Cache::default();
        self.originals.iter_mut().for_each(|kept| kept.rows.truncate(lengths));
        self.host_ids.iter_mut().zip(lengths).for_each(|(ids, &length)| ids.truncate(length as usize));
        self.len = total(lengths);
    }

    /// The number of lists.
    pub fn lists(&self) -> usize {
        self.model.lists()
    }

    /// The number of rows in each list.
    pub fn list_lengths(&self) -> Vec<usize> {
        self.lists.lengths().iter().map(|&length| length as usize).collect()
    }

    /// A row for each list. If the codec has a rotation, these are the centroids of rotated rows.
    pub fn centroids(&self) -> &Matrix<f32> {
        self.model.centroids.matrix()
    }

    /// How rows are stored.
    pub fn codec(&self) -> Codec {
        self.model.coder().map_or(Codec::Flat, Coder::codec)
    }

    /// Whether a code stands for a row's difference from its list's centroid.
    pub fn is_residual(&self) -> bool {
        self.model.is_residual()
    }

    /// A copy of the trained codec on the index's device, unless the index is flat. An [`add`](Self::add) may change
    /// the range of the index's own.
    pub fn quantizer(&self) -> Result<Option<Quantizer>> {
        let rotation = self.model.rotator.as_ref().and_then(Rotator::matrix);
        let copy = |coder: &Coder| {
            Quantizer::from_parameters(
                self.device(),
                coder.codec(),
                coder.dim(),
                coder.parameters(),
                rotation,
            )
        };
        self.model.coder().map(copy).transpose()
    }

    /// What the rows of a flat index are stored as.
    pub fn element_type(&self) -> Option<ElementType> {
        match self.model.encoding {
            Encoding::Flat(element) => Some(element),
            Encoding::Coded { .. } => None,
        }
    }

    /// The size of one row's code in bytes.
    pub fn code_bytes(&self) -> usize {
        self.model.code_bytes()
    }

    /// Where ids are kept.
    pub fn id_storage(&self) -> IdStorage {
        self.model.id_storage
    }

    /// Says that the rows so far are from a file that knows nothing of how they were numbered.
    #[doc(hidden)]
    pub fn forget_numbering(&mut self, offered: usize) -> Result<()> {
        self.history.numbering = Numbering::of_unknown_origin(offered)?.past(self.next_id() - 1);
        Ok(())
    }

    /// How many lists a search reads if its parameters do not say, unless that is left to a recall.
    pub fn probes(&self) -> Option<usize> {
        self.probes
    }

    /// Sets the [`probes`](Self::probes). Files and copies of the index keep them.
    pub fn set_probes(&mut self, probes: Option<usize>) -> Result<()> {
        self.probes = probes.map(check_probes).transpose()?;
        Ok(())
    }

    /// Sets how many candidates the originals rank for each result, as a Faiss file has it.
    #[doc(hidden)]
    pub fn set_oversample(&mut self, factor: f64) {
        self.oversample = Some(factor);
    }
}

warpnear_index::index_methods!();

impl warpnear_index::Index for Index {
    warpnear_index::index_methods!(of_any_kind);

    fn metric(&self) -> Metric {
        self.model.metric()
    }

    fn device(&self) -> &Device {
        &self.model.device
    }

    fn len(&self) -> usize {
        self.len
    }

    fn dim(&self) -> usize {
        self.model.input_dim()
    }

    fn memory_bytes(&self) -> usize {
        let beside = self.originals.iter().filter(|kept| kept.rows.device() == self.device());
        self.lists.bytes()
            + self.centroids().buffer().bytes()
            + beside.map(|kept| kept.rows.memory_bytes()).sum::<usize>()
    }

    fn mapping(&self) -> Option<&Mapping> {
        self.lists.mapping().or_else(|| self.originals.as_ref()?.rows.lists.mapping())
    }

    fn numbering(&self) -> Numbering {
        self.history.numbering
    }

    fn own_facts(&self) -> Vec<(&'static str, Fact)> {
        let (lengths, transforms) = (self.lists.lengths(), self.transforms());
        let mut facts = vec![
            ("lists", Fact::count(self.lists())),
            ("empty_lists", Fact::count(lengths.iter().filter(|&&rows| rows == 0).count())),
            ("longest_list", Fact::Number(lengths.iter().copied().fold(0, u32::max).into())),
            ("codec", Fact::text(self.codec())),
            ("code_bytes", Fact::count(self.code_bytes())),
            ("residual", Fact::Flag(self.is_residual())),
            ("id_storage", Fact::text(self.id_storage().name())),
        ];
        facts.extend(self.probes.map(|probes| (PROBES, Fact::count(probes))));
        facts.extend(self.originals().map(|place| ("originals", Fact::text(place))));
        let narrowed = self.originals_codec().filter(|&codec| codec != Codec::Flat);
        facts.extend(narrowed.map(|codec| ("originals_codec", Fact::text(codec))));
        facts.extend(
            self.true_rows().and_then(Self::element_type).map(|element| ("element", Fact::text(element))),
        );
        let name = |transform: &Transform| match transform {
            Transform::Normalize => Fact::text("normalize"),
            Transform::Linear { bias, .. } => Fact::Text(format!("linear to {}", bias.len())),
        };
        facts.extend(
            (!transforms.is_empty())
                .then(|| ("transforms", Fact::List(transforms.iter().map(name).collect()))),
        );
        facts
    }

    fn ids(&self) -> Result<Vec<i64>> {
        let mut ids = self.all_ids()?;
        ids.par_sort_unstable();
        Ok(ids)
    }

    fn contains(&self, id: i64) -> Result<bool> {
        self.has_id(id)
    }

    fn vectors_of(&self, ids: &[i64]) -> Result<Matrix<f32>> {
        self.decoded(ids)
    }

    fn check_originals(&self, originals: Vectors<'_>) -> Result<()> {
        self.compare_originals(originals)
    }

    fn insert(&mut self, rows: Vectors<'_>, ids: Ids<'_>, repeats: Repeats) -> Result<AddReport> {
        match repeats {
            Repeats::Kept => self.add_rows(rows, None, ids),
            Repeats::Replaced => self.replace(rows, ids),
        }
    }

    fn delete(&mut self, ids: &[i64]) -> Result<usize> {
        self.remove_ids(ids)
    }

    fn locator(&self) -> &dyn Locator {
        self
    }

    fn knob(&self) -> Option<Knob> {
        Some(Knob { name: PROBES, most: self.lists(), is_beam: false })
    }

    fn is_lossy(&self) -> bool {
        self.model.coder().is_some() || self.model.changes_input()
    }

    fn searcher<'a>(&'a self, task: Task<'a>) -> Result<AnySearcher<'a>> {
        let (usual, topics) = self.plans(task)?;
        let mut usual = self.planned(task, usual)?;
        for (topic, wider) in topics {
            usual =
                any_searcher(ByTopic { index: self, task, topic, usual, wider: self.planned(task, wider)? });
        }
        self.lengthening(usual)
    }

    fn own_setting(&self) -> Option<usize> {
        self.probes
    }

    fn calibration(&self) -> Option<&Calibration> {
        Some(&self.history.calibration)
    }

    fn measure(&self, queries: Option<Vectors<'_>>) -> Result<Curves> {
        self.measure_lists(queries, None)
    }

    fn candidates(&self, task: Task<'_>) -> Result<usize> {
        let is_for_recall = match task.effort {
            Effort::Default => self.probes.is_none(),
            Effort::Recall(_) => true,
            Effort::Fixed(_) => false,
        };
        if !(is_for_recall && self.is_lossy()) {
            return Ok(0);
        }
        let usual = self.plan(task)?;
        Ok(self.topic_plans(task, &usual).iter().map(|(_, wider)| wider.1).fold(usual.1, usize::max))
    }

    fn keeps_originals(&self) -> bool {
        self.originals.is_some()
    }

    fn write(&self, out: &mut Writer<'_>) -> Result<()> {
        self.write_fields(out)
    }
}
