//! Whether an index fits its device.

use warpnear_core::internal::{Demand, Remedies, Size};
use warpnear_index::internal::{Fields, RowShape, mapping_remedy};

use crate::{Device, ElementType, Index, Metric, Result};

fn remedies(shape: RowShape, rows: usize, metric: Metric) -> Vec<Remedies> {
    let halves = RowShape { element: ElementType::F16, ..shape }.size(rows);
    let halves = (shape.element == ElementType::F32).then(|| ("with its rows as f16".into(), halves));
    vec![Vec::from_iter(halves), shape.coded(rows, metric)]
}

impl Index {
    /// Fails unless there is memory for this many more rows.
    #[doc(hidden)]
    pub fn check_fit(&self, more: usize) -> Result<()> {
        let (store, device) = (self.store(), self.device());
        let rows = store.rows().rows().saturating_add(more);
        let demand = Demand { device, rows, held: store.held(), size: &|rows| store.peak_size(rows) };
        demand.check(|| remedies(store.shape(), rows, self.metric()))
    }

    /// Fails unless `device` has memory for a copy.
    pub(crate) fn check_copy_fits(&self, device: &Device) -> Result<()> {
        let (shape, rows) = (self.store().shape(), self.store().rows().rows());
        let demand = Demand { device, rows, held: Size::default(), size: &|rows| shape.size(rows) };
        demand.check(|| remedies(shape, rows, self.metric()))
    }

    /// Fails unless `device` has memory for a file's index.
    #[doc(hidden)]
    pub fn check_file_fits(device: &Device, fields: &Fields<'_>) -> Result<()> {
        let ((shape, rows), metric) = (RowShape::read(fields)?, fields.text("metric")?.parse()?);
        let size = |rows| shape.size(if fields.is_mapped() { 0 } else { rows });
        let demand = Demand { device, rows, held: Size::default(), size: &size };
        demand.check(|| [vec![mapping_remedy()], remedies(shape, rows, metric)].concat())
    }
}
