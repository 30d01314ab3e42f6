//! Random sequences of changes and searches, against a plain map.

use std::collections::BTreeMap;

use rand::Rng;
use warpnear_cagra::{Filter, Index};
use warpnear_tests::{Device, Found, Metric, Random, Reference, Result, Rows, random, sized};

use crate::{assert_sound, on_each_back_end, params, surface, width};

const DIM: usize = 9;
const K: usize = 4;

struct Model {
    index: Index,
    rows: BTreeMap<i64, Vec<f32>>,
    offered: i64,
    next_id: i64,
    random: Random,
    /// The most rows of a change.
    batch: usize,
    /// Made once, and used whatever has changed since.
    filter: Filter,
    recalls: Vec<f64>,
}

impl Model {
    fn new_rows(&mut self) -> Rows {
        let rows = surface([self.random.random_range(0..=self.batch), DIM], self.random.random());
        let spoiled = Vec::from_iter((0..rows.rows()).filter(|_| self.random.random_ratio(1, 12)));
        rows.spoiled(spoiled)
    }

    /// Ids that rows have, had or never had, but none that `add` will give.
    fn some_ids(&mut self, count: usize) -> Vec<i64> {
        let ids = (0..count).map(|_| self.random.random_range(-20..self.offered - 1));
        ids.map(|id| if id >= -1 { id + 1 } else { id << 35 }).collect()
    }

    fn insert(&mut self, rows: &Rows, ids: &[i64]) {
        let finite = (0..rows.rows()).filter(|&row| rows.is_finite(row));
        self.rows.extend(finite.map(|row| (ids[row], rows.row(row).to_vec())));
        self.offered += rows.rows() as i64;
        self.next_id = ids.iter().map(|id| id + 1).fold(self.next_id.max(self.offered), i64::max);
    }

    fn change(&mut self) -> Result<()> {
        let rows = self.new_rows();
        match self.random.random_range(0..12) {
            0..4 => {
                let report = self.index.add(&rows)?;
                assert_eq!(
                    report.skipped,
                    Vec::from_iter((0..rows.rows()).filter(|&row| !rows.is_finite(row)))
                );
                self.insert(&rows, &Vec::from_iter(self.next_id..self.next_id + rows.rows() as i64));
            }
            4..7 => {
                let (ids, before) = (self.some_ids(rows.rows()), self.rows.len());
                let report = self.index.upsert(&rows, &ids)?;
                self.insert(&rows, &ids);
                assert_eq!(before + report.added - report.replaced, self.rows.len());
            }
            7..10 => {
                let ids = self.some_ids(2 * rows.rows());
                assert_eq!(
                    self.index.remove(&ids)?,
                    ids.iter().filter_map(|id| self.rows.remove(id)).count()
                );
            }
            10 => self.index.compact()?,
            _ => self.index = self.index.to_device(&Device::cpu())?.to_device(self.index.device())?,
        }
        assert_eq!((self.index.len(), self.index.next_id()), (self.rows.len(), self.next_id));
        assert_sound(&self.index)
    }

    fn search(&mut self) -> Result<()> {
        let filter = match self.random.random_range(0..4) {
            0 => Some(Filter::allow(self.some_ids(self.batch))?),
            1 => Some(self.filter.clone()),
            _ => None,
        };
        let allowed = || self.rows.iter().filter(|&(&id, _)| filter.iter().all(|filter| filter.allows(id)));
        let ids = Vec::from_iter(allowed().map(|(&id, _)| id));
        let base = Rows::from_values(allowed().flat_map(|(_, row)| row).copied().collect(), DIM);
        let queries = surface([2, DIM], self.random.random());
        let params = filter.iter().fold(width(16), |params, filter| params.filter(filter));
        let found = Found::from(self.index.search(&queries, K, &params)?);
        let reference = Reference::new(&base, &queries, self.index.metric()).ids(&ids);
        reference.assert_true_distances(&found);
        assert_eq!(found.ids.iter().filter(|&&id| id != -1).count(), 2 * K.min(ids.len()));
        if !ids.is_empty() {
            self.recalls.push(reference.recall(&found));
        }
        Ok(())
    }
}

fn behaves_like_a_map(device: &Device) -> Result<()> {
    let (runs, steps, batch) = sized(device, [(1, 24, 16), (5, 60, 80), (5, 40, 300)]);
    for (seed, &metric) in (0..runs).zip(Metric::NUMERIC) {
        let first = surface([3 * batch, DIM], seed);
        let mut model = Model {
            index: Index::build(device, &first, &params(device, metric).seed(seed))?,
            rows: BTreeMap::new(),
            offered: 0,
            next_id: 0,
            random: random(seed),
            batch,
            filter: Filter::deny((0..50_000).step_by(3))?,
            recalls: Vec::new(),
        };
        model.insert(&first, &Vec::from_iter(0..first.rows() as i64));
        for _ in 0..steps {
            model.change()?;
            model.search()?;
        }
        let recall = model.recalls.iter().sum::<f64>() / model.recalls.len() as f64;
        assert!(recall >= 0.97, "{metric}: {recall}");
        let values = model.index.reconstruct(&Vec::from_iter(model.rows.keys().copied()))?.to_vec()?;
        assert!(values.iter().eq(model.rows.values().flatten()));
    }
    Ok(())
}

on_each_back_end!(behaves_like_a_map);
