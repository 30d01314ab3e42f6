//! Whether a finished index fits its device.

use warpnear_core::internal::{Demand, Remedies, Size};
use warpnear_index::internal::{Fields, RowShape, mapping_remedy};
use warpnear_tensor::{Device, ElementType, Error, Metric, Result};

use crate::params::Config;
use crate::{Index, IndexParams};

/// What decides an index's size.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    rows: RowShape,
    metric: Metric,
    degree: usize,
    has_codes: bool,
    has_sketch: bool,
}

impl Shape {
    /// Of an index that is yet to be built. Whether it gets a sketch is not known.
    pub fn new(rows: RowShape, Config { metric, degree, .. }: Config) -> Self {
        Self { rows, metric, degree, has_codes: !metric.reads_bits(), has_sketch: false }
    }

    /// The links, parents and codes.
    fn graph_size(self, device: &Device, rows: usize) -> Size {
        let codes = if self.has_codes { self.rows.dim.next_multiple_of(16) } else { 0 };
        let sketch = if self.has_sketch && !device.is_cpu() { codes / 2 } else { 0 };
        Size::placed(rows.saturating_mul(4 * (self.degree + 1) + codes + sketch), false)
    }

    fn size(self, device: &Device, rows: usize) -> Size {
        self.rows.size(rows) + self.graph_size(device, rows)
    }

    fn remedies(self, device: &Device, count: usize) -> Vec<Remedies> {
        let with =
            |words: &str, rows: RowShape| (words.to_owned(), Self { rows, ..self }.size(device, count));
        let mut rows =
            vec![with("with the originals on the host", RowShape { stays_on_host: true, ..self.rows })];
        let halves = RowShape { element: ElementType::F16, ..self.rows };
        rows.extend((self.rows.element == ElementType::F32).then(|| with("with its rows as f16", halves)));
        vec![rows, self.rows.coded(count, self.metric)]
    }

    /// Fails unless `device` has memory for a new index of this many rows.
    pub fn check_fit(self, device: &Device, rows: usize) -> Result<()> {
        let demand = Demand { device, rows, held: Size::default(), size: &|rows| self.size(device, rows) };
        demand.check(|| self.remedies(device, rows))
    }

    /// The error of such an index's build, which may have taken a quarter more than the index.
    pub fn explained(self, error: Error, device: &Device, rows: usize) -> Error {
        let at_peak = |size: Size| size + Size::placed(size.device / 4, false);
        let remedies = || {
            let mut remedies = self.remedies(device, rows);
            remedies.iter_mut().flatten().for_each(|(_, size)| *size = at_peak(*size));
            remedies
        };
        let size = |rows| at_peak(self.size(device, rows));
        Demand { device, rows, held: Size::default(), size: &size }.explain(error, remedies)
    }
}

impl IndexParams {
    /// Fails unless `device` has memory for the finished index of this many such rows.
    #[doc(hidden)]
    pub fn check_fit(&self, device: &Device, dim: usize, element: ElementType, rows: usize) -> Result<()> {
        let shape = RowShape { dim, element, stays_on_host: self.host_originals };
        Shape::new(shape, self.checked()?).check_fit(device, rows)
    }
}

impl Index {
    pub(crate) fn shape(&self) -> Shape {
        let parts = self.parts();
        let (has_codes, has_sketch) = (parts.grid.is_some(), parts.levels.is_some());
        Shape { has_codes, has_sketch, ..Shape::new(self.store.shape(), self.config) }
    }

    /// Fails unless there is memory for this many more rows.
    pub(crate) fn check_fit(&self, more: usize) -> Result<()> {
        if more == 0 {
            return Ok(());
        }
        let (store, device, shape) = (&self.store, self.device(), self.shape());
        let (rows, held) =
            (store.rows().rows() + more, store.held() + Size::placed(self.graph.bytes(), false));
        let size = |rows| store.peak_size(rows) + shape.graph_size(device, rows);
        Demand { device, rows, held, size: &size }.check(|| shape.remedies(device, rows))
    }

    /// Fails unless `device` has memory for a file's index.
    #[doc(hidden)]
    pub fn check_file_fits(device: &Device, fields: &Fields<'_>) -> Result<()> {
        let ((rows, count), degree) = (RowShape::read(fields)?, fields.number("degree")?);
        fields.matrix::<u8>("links", [count, degree.saturating_mul(size_of::<u32>())])?;
        if count == 0 || fields.is_mapped() {
            return Ok(());
        }
        let [has_codes, has_sketch] =
            ["grid_centre", "level_origins"].map(|name| fields.find(name).is_some());
        let shape = Shape { rows, metric: fields.text("metric")?.parse()?, degree, has_codes, has_sketch };
        let demand =
            Demand { device, rows: count, held: Size::default(), size: &|rows| shape.size(device, rows) };
        demand.check(|| [vec![mapping_remedy()], shape.remedies(device, count)].concat())
    }
}
