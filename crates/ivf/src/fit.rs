//! Whether an index fits its device.

use warpnear_core::internal::{Demand, Remedies, Size};
use warpnear_index::internal::mapping_remedy;
use warpnear_quant::Codec;
use warpnear_tensor::{Device, ElementType, Error, Metric, Result, Vectors};

use crate::originals::BYTES;
use crate::train::default_lists;
use crate::{IdStorage, Index, IndexParams, Originals, lists};

/// What decides an index's size.
#[derive(Clone, Copy)]
pub(crate) struct Shape<'a> {
    pub device: &'a Device,
    pub dim: usize,
    /// Unless they follow from the rows.
    pub lists: Option<usize>,
    pub metric: Metric,
    pub codec: Codec,
    pub element: ElementType,
    pub id_storage: IdStorage,
    pub originals: Option<(Originals, Codec)>,
    /// Whether lists that would be in the host's memory stay in a file.
    pub is_mapped: bool,
}

impl Shape<'_> {
    fn lists(self, rows: usize) -> usize {
        self.lists.unwrap_or(default_lists(rows))
    }

    pub fn code_bytes(self, codec: Codec) -> usize {
        if codec == Codec::Flat { self.dim * self.element.size() } else { codec.code_bytes(self.dim) }
    }

    /// Of the pages for this many rows. A card sets one aside for each list, and the host's last is half full.
    fn pages_size(self, rows: usize, codec: Codec, id_bytes: usize, is_on_host: bool) -> Size {
        let is_on_host = is_on_host || self.device.is_cpu();
        let code_bytes = self.code_bytes(codec).next_multiple_of(if is_on_host { 1 } else { 4 });
        let spare = self.lists(rows).min(rows) * lists::page_rows(is_on_host, code_bytes, id_bytes);
        let slots = rows.saturating_add(if is_on_host { spare / 2 } else { spare });
        let bytes =
            if is_on_host && self.is_mapped { 0 } else { slots.saturating_mul(code_bytes + id_bytes) };
        Size::placed(bytes, is_on_host)
    }

    fn rows_size(self, rows: usize) -> Size {
        let id_bytes = self.id_storage.list_bytes();
        let host_bytes = if self.id_storage == IdStorage::Host { size_of::<i64>() } else { 0 };
        let originals = self.originals.filter(|_| self.codec != Codec::Flat).map(|(place, codec)| {
            self.pages_size(rows, codec, id_bytes + host_bytes, place == Originals::Host)
        });
        self.pages_size(rows, self.codec, id_bytes, false)
            + Size::placed(rows.saturating_mul(host_bytes), true)
            + originals.unwrap_or_default()
    }

    fn size(self, rows: usize) -> Size {
        self.rows_size(rows) + Size::placed(self.lists(rows) * self.dim * size_of::<f32>(), false)
    }

    fn remedies(self, rows: usize) -> Vec<Remedies> {
        let remedy = |(words, shape): (String, Self)| (format!("with {words}"), shape.size(rows));
        let ids =
            [IdStorage::Device32, IdStorage::Host].into_iter().filter(|_| self.id_storage != IdStorage::None);
        let ids = ids
            .map(|id_storage| (format!("the id storage {}", id_storage.name()), Self { id_storage, ..self }));
        let kept = self.originals.into_iter().flat_map(|(_, own)| {
            let on_host = |codec| Self { originals: Some((Originals::Host, codec)), ..self };
            let smaller = [Codec::F16, BYTES].into_iter().filter(|&codec| self.suits(codec));
            let smaller =
                smaller.map(move |codec| (format!("the originals on the host as {codec}"), on_host(codec)));
            let none = ("no originals".into(), Self { originals: None, ..self });
            [("the originals on the host".into(), on_host(own))].into_iter().chain(smaller).chain([none])
        });
        let kept = Vec::from_iter(kept);
        let scalar = [Codec::F16, Codec::Sq8, Codec::rq(4), Codec::Sq4, Codec::rq(3), Codec::rq(2)];
        let product = [8, 16, 32].map(|values| Codec::pq(self.dim.div_ceil(values), 8));
        let codecs =
            scalar.into_iter().chain([Codec::rq(1)]).chain(product).filter(|&codec| self.suits(codec));
        let codecs = codecs.filter(|&codec| self.code_bytes(codec) < self.code_bytes(self.codec));
        let coded = codecs.map(|codec| (format!("the codec {codec}"), Self { codec, ..self }));
        // Where neither is enough by itself, the codes and the originals both give way.
        let both = kept.iter().flat_map(|(words, Self { originals, .. })| {
            coded.clone().map(move |(own, shape)| {
                (format!("{own} and {words}"), Self { originals: *originals, ..shape })
            })
        });
        let kept = kept.iter().cloned().chain(both).map(remedy).collect();
        vec![coded.map(remedy).collect(), ids.map(remedy).collect(), kept]
    }

    fn suits(self, codec: Codec) -> bool {
        codec.check(self.dim, self.metric).is_ok()
    }

    /// Fails unless its device has memory for a new index of this many rows.
    pub fn check_fit(self, rows: usize) -> Result<()> {
        let demand =
            Demand { device: self.device, rows, held: Size::default(), size: &|rows| self.size(rows) };
        demand.check(|| self.remedies(rows))
    }

    /// The same for one that is in a file.
    pub fn check_file_fits(self, rows: usize) -> Result<()> {
        let demand =
            Demand { device: self.device, rows, held: Size::default(), size: &|rows| self.size(rows) };
        demand.check(|| {
            let mut mapped = vec![(
                format!("mapped, on the device {}", self.device),
                Self { is_mapped: true, ..self }.size(rows),
            )];
            mapped.extend(mapping_remedy());
            [vec![mapped], self.remedies(rows)].concat()
        })
    }
}

impl IndexParams {
    /// Fails unless `device` has memory for an index of `count` rows like these. It goes before training.
    #[doc(hidden)]
    pub fn check_fit(&self, device: &Device, rows: Vectors<'_>, count: usize) -> Result<()> {
        self.check(rows.dim())?;
        let shape = Shape {
            device,
            dim: rows.dim(),
            lists: self.lists.map(|lists| lists.min(count)),
            metric: self.metric,
            codec: self.codec,
            element: self.element_type.unwrap_or(rows.element_type()),
            id_storage: self.id_storage,
            originals: self.originals.map(|place| (place, self.originals_codec)),
            is_mapped: false,
        };
        shape.check_fit(count)
    }
}

impl Index {
    /// That of a copy on `device`.
    pub(crate) fn shape_on<'a>(&self, device: &'a Device) -> Shape<'a> {
        Shape {
            device,
            dim: self.model.dim(),
            lists: Some(self.lists()),
            metric: self.metric(),
            codec: self.codec(),
            element: self.true_rows().unwrap_or(self).element_type().unwrap_or(ElementType::F32),
            id_storage: self.id_storage(),
            originals: self.originals.as_ref().map(|kept| (kept.place, kept.codec)),
            is_mapped: false,
        }
    }

    /// Fails unless there is memory for this many more rows.
    pub(crate) fn check_fit(&self, more: usize) -> Result<()> {
        let (device, shape) = (self.device(), self.shape_on(self.device()));
        // Counting what it holds takes a walk over its pages.
        let [now, then] = [self.len, self.len + more].map(|rows| shape.rows_size(rows));
        let gain =
            Size { device: then.device.saturating_sub(now.device), host: then.host.saturating_sub(now.host) };
        if gain.is_slight(device) {
            return Ok(());
        }
        self.with_demand(more, |demand| demand.check(|| shape.remedies(demand.rows)))
    }

    /// The error of a change that was to add this many rows, and has been undone.
    pub(crate) fn explained(&self, error: Error, more: usize) -> Error {
        self.with_demand(more, |demand| {
            demand.explain(error, || self.shape_on(self.device()).remedies(demand.rows))
        })
    }

    fn with_demand<T>(&self, more: usize, judge: impl FnOnce(Demand<'_>) -> T) -> T {
        let (device, shape) = (self.device(), self.shape_on(self.device()));
        let own = |index: &Self| Size::placed(index.lists.bytes(), index.device().is_cpu());
        let held = own(self)
            + self.originals.as_ref().map(|kept| own(&kept.rows)).unwrap_or_default()
            + Size::placed(self.host_ids.iter().map(|ids| size_of_val(ids.as_slice())).sum(), true);
        // Spare room takes some of the new rows, and rows in a mapped file take no memory.
        let size = |rows: usize| {
            let (whole, grown) =
                (shape.rows_size(rows), held + shape.rows_size(rows.saturating_sub(self.len)));
            Size { device: whole.device.min(grown.device), host: whole.host.min(grown.host) }
        };
        judge(Demand { device, rows: self.len + more, held, size: &size })
    }
}
