//! Random sequences of changes and searches, against a plain map.

use std::collections::BTreeMap;

use rand::Rng;
use warpnear_tests::{Random, random};

use super::*;

/// The last row of the pool has a NaN.
const POOL: usize = 400;

/// An index, and what it should hold.
struct Trial {
    index: Index,
    empty: Index,
    /// Where rows are drawn from, and what the codec makes of each.
    pool: Rows,
    decoded: Rows,
    /// Each id's row of the pool.
    map: BTreeMap<i64, usize>,
    offered: i64,
    highest: i64,
    /// The last one used, which may have been prepared before a change.
    filter: Filter,
    most_rows: usize,
    random: Random,
}

impl Trial {
    fn new(device: &Device, params: &IndexParams, pool: Rows, seed: u64) -> Result<Self> {
        let (pool, most_rows) = (pool.spoiled([POOL - 1]), sized(device, [250, 500, 5_000]));
        let empty = trained(device, &pool, params)?;
        let (index, mut all) = (empty.to_device(device)?, empty.to_device(device)?);
        all.add(&pool)?;
        let (decoded, map) = (reconstructed(&all, &row_numbers(POOL - 1))?, BTreeMap::new());
        Ok(Self {
            index,
            empty,
            pool,
            decoded,
            map,
            offered: 0,
            highest: -1,
            filter: Filter::deny([0])?,
            most_rows,
            random: random(seed),
        })
    }

    /// A few ids or many, some of which are present, and some repeated.
    fn some_ids(&mut self) -> Vec<i64> {
        let most = if self.random.random() { 6 } else { self.most_rows };
        let present = Vec::from_iter(self.map.keys().copied());
        let one = |random: &mut Random| match present.get(random.random_range(0..=2 * present.len())) {
            Some(&id) => id,
            None => random.random_range(0..i64::from(u32::MAX)),
        };
        (0..self.random.random_range(0..most)).map(|_| one(&mut self.random)).collect()
    }

    fn new_ids(&mut self) -> Vec<i64> {
        let mut ids = self.some_ids();
        ids.retain(|id| !self.map.contains_key(id));
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// Draws a row for each id and notes it in the map. Also says how many that has replaced.
    fn draw(&mut self, ids: &[i64]) -> (Rows, usize) {
        let rows = Vec::from_iter(ids.iter().map(|_| self.random.random_range(0..POOL + 9).min(POOL - 1)));
        let finite = ids.iter().zip(&rows).filter(|&(_, &row)| self.pool.is_finite(row));
        let replaced = finite.filter_map(|(&id, &row)| self.map.insert(id, row)).count();
        self.offered += ids.len() as i64;
        self.highest = ids.iter().copied().fold(self.highest, i64::max);
        (self.pool.select(rows), replaced)
    }

    fn change(&mut self) -> Result<()> {
        match self.random.random_range(0..8) {
            0 | 1 => {
                let ids = self.new_ids();
                let rows = self.draw(&ids).0;
                self.index.add_with_ids(&rows, &ids)?;
            }
            2 | 3 => {
                let ids = self.some_ids();
                let (rows, replaced) = self.draw(&ids);
                assert_eq!(self.index.upsert(&rows, &ids)?.replaced, replaced);
            }
            4 | 5 => {
                let (ids, mut other) = (self.new_ids(), self.empty.to_device(self.empty.device())?);
                other.add_with_ids(&self.draw(&ids).0, &ids)?;
                self.index.merge(&other.to_device(&Device::cpu())?)?;
            }
            kind => {
                let mut ids = self.some_ids();
                ids.extend(self.map.keys().filter(|&id| kind == 7 && id % 4 != 0));
                let removed = ids.iter().filter_map(|id| self.map.remove(id)).count();
                assert_eq!(self.index.remove(&ids)?, removed);
            }
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let (ids, rows) =
            (Vec::from_iter(self.map.keys().copied()), self.decoded.select(self.map.values().copied()));
        assert_eq!((self.index.len(), self.index.next_id()), (ids.len(), self.offered.max(self.highest + 1)));
        assert_eq!(sorted_ids(&self.index)?, ids);
        let stored = reconstructed(&self.index, &ids)?;
        assert!(stored.values().iter().zip(rows.values()).all(|(a, b)| (a - b).abs() <= 1e-5));

        let filter = match self.random.random_range(0..3) {
            0 => Filter::allow(self.some_ids())?,
            1 => Filter::deny(self.some_ids())?,
            _ => self.filter.clone(),
        };
        self.filter = filter.clone();
        let many = sized(self.index.device(), [2, 20, 200]);
        let (count, k) = (if self.random.random() { 1 } else { many }, self.random.random_range(1..20));
        let queries = self.pool.select(0..count).map(|value| value + 0.3);
        let reference = Reference::new(&rows, &queries, self.index.metric()).ids(&ids);
        let allowed = Vec::from_iter((0..ids.len()).filter(|&row| filter.allows(ids[row])));
        reference.assert_exact(self.index.search(&queries, k, &every_list())?);
        reference.assert_exact_among(self.index.search(&queries, k, &every_list().filter(&filter))?, |_| {
            allowed.clone()
        });

        let found =
            Found::from(self.index.search(&queries, k, &SearchParams::new().probes(1).filter(&filter))?);
        reference.assert_true_distances(&found);
        let results = Vec::from_iter(found.ids.into_iter().filter(|&id| id != -1));
        assert!(results.len() == count * k.min(allowed.len()) && results.iter().all(|&id| filter.allows(id)));
        Ok(())
    }
}

fn an_index_behaves_as_a_map(device: &Device) -> Result<()> {
    let others = [
        Codec::F16,
        Codec::Bf16,
        Codec::Sq8,
        Codec::Sq8Uniform,
        Codec::Sq8Direct,
        Codec::Sq8Signed,
        Codec::Sq4,
        Codec::Sq4Uniform,
        Codec::pq(3, 8),
    ];
    let others =
        others.into_iter().filter(|_| !is_simulated(device)).map(|codec| (codec, IdStorage::Device64));
    let metrics = [Metric::L1, Metric::Cosine, Metric::InnerProduct, Metric::L2, Metric::Euclidean];

    for ((kind, metric), seed) in KINDS.into_iter().chain(others).zip(metrics.into_iter().cycle()).zip(0..) {
        println!("{kind:?}, {metric}");
        let pool = Rows::clustered([POOL, 7], 5, seed);
        let pool = match kind.0 {
            Codec::Sq8Direct => pool.converted(ElementType::U8).converted(ElementType::F32),
            Codec::Sq8Signed => pool.converted(ElementType::I8).converted(ElementType::F32),
            _ => pool,
        };
        let device = device.clone().with_scratch_budget(if seed % 3 == 2 { 8 << 10 } else { 1 << 30 });
        let mut trial =
            Trial::new(&device, &params(sized(&device, [3, 5, 9]), kind).metric(metric), pool, seed)?;
        for _ in 0..sized(&device, [10, 30, 40]) {
            trial.change()?;
            trial.check()?;
        }
    }
    Ok(())
}

on_devices!(an_index_behaves_as_a_map: cpu, simulator, cuda);
