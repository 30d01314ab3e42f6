//! One method on one device, and the cases that it is tried on.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use warpnear_ivf::{Index, IndexParams, SearchParams};
use warpnear_refine::{RefineParams, refine};
use warpnear_search::exact;
use warpnear_tensor::Vectors;
use warpnear_tests::{Device, Error, Found, Matrix, Metric, Reference, Result, Rows, is_simulated, sized};

/// A batch that a card searches directly, without tensor cores.
pub const FEW: usize = 3;

/// No base of the usual number of rows has more values.
const MOST_VALUES: usize = 2_700_000;

/// Training multiplies whole tiles several times, which takes the simulator a minute in the largest dimension.
const MOST_SIMULATED_TRAINING_DIM: usize = 4_096;

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Exact,
    IvfFlat,
    Refine,
}

#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub device: &'a Device,
    pub method: Method,
}

impl Trial<'_> {
    /// The usual number of rows: several tiles, and part of another.
    pub fn rows(&self) -> usize {
        sized(self.device, [300, 1_500, 10_007])
    }

    /// A batch for the tensor cores, which refinement does not use.
    pub fn many(&self) -> usize {
        match self.method {
            Method::Refine => sized(self.device, [4, 40, 300]),
            _ => sized(self.device, [66, 140, 300]),
        }
    }

    /// Each of `variants` under every metric, with few queries and with many. The simulator takes a
    /// cross-section that has each variant and each metric, and its two cards take different ones.
    pub fn cases<T: Copy>(&self, variants: &[T]) -> Vec<(T, Metric, usize)> {
        let (metrics, batches) = (Metric::NUMERIC, [FEW, self.many()]);
        let mut cases = Vec::new();
        for (size, queries) in batches.into_iter().enumerate() {
            if is_simulated(self.device) {
                let shift =
                    size + 2 * usize::from(self.device.properties().is_some_and(|card| card.is_hopper()));
                let case = |turn| {
                    (variants[turn % variants.len()], metrics[(turn + shift) % metrics.len()], queries)
                };
                cases.extend((0..variants.len().max(metrics.len())).map(case));
            } else {
                cases.extend(
                    variants
                        .iter()
                        .flat_map(|&variant| metrics.iter().map(move |&metric| (variant, metric, queries))),
                );
            }
        }
        cases
    }

    /// Every metric, with few queries and with many.
    pub fn metrics_and_batches(&self) -> impl Iterator<Item = (Metric, usize)> {
        self.cases(&[()]).into_iter().map(|((), metric, queries)| (metric, queries))
    }

    pub fn search<'a>(
        &self,
        base: impl Into<Vectors<'a>>,
        queries: impl Into<Vectors<'a>>,
        k: usize,
        metric: Metric,
    ) -> Result<Found> {
        let (device, base, queries) = (self.device, base.into(), queries.into());
        let found = match self.method {
            Method::Exact => {
                exact::search(device, base, queries, k, &exact::SearchParams::new().metric(metric))?
            }
            Method::IvfFlat => {
                self.index(base, metric)?.search(queries, k, &SearchParams::new().probes(usize::MAX))?
            }
            Method::Refine => {
                let all = (0..queries.rows()).flat_map(|_| (0..base.rows() as u32).rev()).collect();
                let all = Matrix::from_vec(device, all, [queries.rows(), base.rows()])?;
                refine(device, base, queries, &all, k, &RefineParams::new().metric(metric))?
            }
        };
        assert_eq!((found.ids.device(), found.distances.device()), (device, device));
        assert_eq!([found.ids.rows(), found.ids.columns()], [queries.rows(), k]);
        Ok(found.into())
    }

    fn index(&self, base: Vectors<'_>, metric: Metric) -> Result<Index> {
        let params = IndexParams::new().metric(metric).iterations(1).training_rows_per_list(16);
        let untrained = || Index::from_centroids(self.device, &Rows::gaussian([2, base.dim()], 0), &params);
        let mut index = if is_simulated(self.device) && base.dim() > MOST_SIMULATED_TRAINING_DIM {
            untrained()?
        } else {
            match Index::train(self.device, base, &params.clone().lists(sized(self.device, [2, 7, 20]))) {
                Err(Error::TooFewTrainingVectors { .. }) => untrained()?,
                outcome => outcome?,
            }
        };
        index.add(base)?;
        Ok(index)
    }

    /// Searches inputs on the device, and compares the results with the reference.
    #[track_caller]
    pub fn check(&self, base: &Rows, queries: &Rows, k: usize, metric: Metric) -> Result<Found> {
        let found = self.search(&base.on(self.device)?, &queries.on(self.device)?, k, metric)?;
        assert_exact(base, queries, metric, &found);
        Ok(found)
    }

    /// The usual number of Gaussian rows, and some queries.
    pub fn gaussian(&self, dim: usize, queries: usize) -> (Rows, Rows) {
        // Drawing the base anew for each case would take longer than searching it.
        static DRAWN: LazyLock<Rows> = LazyLock::new(|| Rows::gaussian([MOST_VALUES, 1], 1));
        let base = Rows::from_values(DRAWN.values()[..self.rows() * dim].to_vec(), dim);
        (base, Rows::gaussian([queries, dim], 2))
    }
}

/// Compares results with the reference, unless the same bytes have passed for the same input. The methods mostly
/// agree to the byte, and on a card the reference takes far longer than they do.
#[track_caller]
pub fn assert_exact(base: &Rows, queries: &Rows, metric: Metric, found: &Found) {
    static PASSED: Mutex<BTreeMap<u64, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());
    let mut hasher = DefaultHasher::new();
    let values = [base.values(), queries.values(), &found.distances].map(bytemuck::cast_slice::<f32, u8>);
    (values, base.dim(), metric, &found.ids).hash(&mut hasher);
    let passed = PASSED.lock().expect("nothing panics under it").entry(hasher.finish()).or_default().clone();
    passed.get_or_init(|| Reference::new(base, queries, metric).assert_exact(found));
}
