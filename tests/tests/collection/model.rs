//! Random calls, against a dictionary and exact search.

use std::collections::{BTreeMap, BTreeSet};

use rand::Rng;
use warpnear::collection::{Attribute, Collection, CollectionParams, Condition, Key, Record};
use warpnear_tests::{Device, Metric, Random, Result, Rows, distance, on_devices, random, sized};

use crate::{fact, sorted_keys};

const K: usize = 5;

#[derive(Clone)]
struct Item {
    vector: Vec<f32>,
    tenant: u32,
    year: Option<i32>,
    tags: Vec<u32>,
    payload: Option<[u8; 4]>,
}

impl Item {
    fn new(random: &mut Random, vector: &[f32]) -> Self {
        Self {
            vector: vector.into(),
            tenant: random.random_range(1..64u32).ilog2(),
            year: random.random_bool(0.8).then(|| random.random_range(2000..2020)),
            tags: (0..random.random_range(0..3)).map(|_| random.random_range(0..5)).collect(),
            payload: random.random_bool(0.5).then(|| random.random()),
        }
    }

    fn record(&self, key: &str) -> Record {
        let record =
            Record::new(key).with("tenant", format!("t{}", self.tenant)).with("tags", self.tags.clone());
        let record = self.year.into_iter().fold(record, |record, year| record.with("year", year));
        self.payload.into_iter().fold(record, Record::with_payload)
    }
}

type Rule = (Condition, Box<dyn Fn(&Item) -> bool>);

/// A condition, and the same in plain code. There are few enough that each comes again.
fn rule(random: &mut Random) -> Rule {
    let (tenant, year, tag) =
        (random.random_range(0..6), 2005 + 10 * random.random_range(0..2), random.random_range(0..2));
    let of_tenant = Condition::equals("tenant", format!("t{tenant}"));
    match random.random_range(0..6) {
        0 => (Condition::always(), Box::new(|_| true)),
        1 | 2 => (of_tenant, Box::new(move |item| item.tenant == tenant)),
        3 => (!Condition::less("year", year), Box::new(move |item| item.year.is_none_or(|own| own >= year))),
        4 => (
            of_tenant.and(Condition::at_most("year", f64::from(year) + 0.5)),
            Box::new(move |item| item.tenant == tenant && item.year.is_some_and(|own| own <= year)),
        ),
        _ => (
            !Condition::one_of("tags", [tag, 4]).or(Condition::greater("year", year)),
            Box::new(move |item| {
                !(item.tags.contains(&tag) || item.tags.contains(&4) || item.year > Some(year))
            }),
        ),
    }
}

struct Game {
    collection: Collection,
    items: BTreeMap<String, Item>,
    random: Random,
    /// How many true neighbours were found, of how many.
    score: [usize; 2],
}

impl Game {
    fn key(&mut self, keys: usize) -> String {
        format!("k\0é{}", self.random.random_range(0..keys))
    }

    fn upsert(&mut self, count: usize, keys: usize) -> Result<()> {
        let rows = Rows::gaussian([count, self.collection.dim()], self.random.random());
        let rows = rows.spoiled(self.random.random_bool(0.2).then_some(count / 2));
        let (mut records, mut replaced, mut skipped) = (Vec::new(), 0, Vec::new());
        for row in 0..count {
            let (key, item) = (self.key(keys), Item::new(&mut self.random, rows.row(row)));
            records.push(item.record(&key));
            match rows.is_finite(row) {
                true => replaced += usize::from(self.items.insert(key, item).is_some()),
                false => skipped.push(row),
            }
        }
        let report = self.collection.upsert(records, &rows)?;
        assert_eq!(
            (report.added, report.replaced, report.skipped),
            (count - skipped.len(), replaced, skipped)
        );
        Ok(())
    }

    fn remove(&mut self, count: usize, keys: usize) -> Result<()> {
        let keys = Vec::from_iter((0..count).map(|_| self.key(keys)));
        let held = keys.iter().filter(|&key| self.items.remove(key).is_some()).count();
        assert_eq!(self.collection.remove(&keys)?, held);
        Ok(())
    }

    fn search(&mut self, count: usize) -> Result<()> {
        let queries = Rows::gaussian([count, self.collection.dim()], self.random.random());
        let (conditions, rules): (Vec<_>, Vec<_>) = (0..count).map(|_| rule(&mut self.random)).unzip();
        let (found, metric) =
            (self.collection.search_where(&queries, K, &conditions)?, self.collection.metric());
        for (query, passes) in rules.iter().enumerate() {
            let passing = || self.items.iter().filter(|(_, item)| passes(item));
            let measure = |item: &Item| distance(metric, queries.row(query), &item.vector);
            let mut nearest = Vec::from_iter(passing().map(|(_, item)| measure(item)));
            nearest.sort_unstable_by(f64::total_cmp);
            nearest.truncate(K);
            let own = BTreeMap::from_iter(found.of(query));
            assert_eq!(own.len(), nearest.len(), "{:?}", conditions[query]);
            for (key, distance) in own {
                let item = &self.items[key.as_str().unwrap()];
                assert!(
                    passes(item)
                        && (measure(item) - f64::from(distance)).abs() <= 1e-4 * measure(item).max(1.0)
                );
                self.score[0] += usize::from(measure(item) <= nearest[nearest.len() - 1] + 1e-6);
            }
            self.score[1] += nearest.len();
            if query == 0 {
                let keys = Vec::from_iter(passing().map(|(key, _)| Key::from(key)));
                assert_eq!(sorted_keys(&self.collection, &conditions[0])?, keys);
            }
        }
        Ok(())
    }

    fn get(&mut self, keys: usize) -> Result<()> {
        let keys = Vec::from_iter((0..4).map(|_| self.key(keys)));
        for (key, row) in keys.iter().zip(self.collection.get(&keys)?) {
            let expected = self.items.get(key).map(|item| (item.record(key), item.vector.clone()));
            assert_eq!(self.collection.contains(key)?, expected.is_some());
            let year = row.as_ref().and_then(|row| row.record.attribute("year").cloned());
            assert_eq!(year, self.items.get(key).and_then(|item| item.year).map(Attribute::from));
            assert_eq!(row.map(|row| (row.record, row.vector)), expected);
        }
        assert_eq!(self.collection.len()?, self.items.len());
        Ok(())
    }

    fn reload(&mut self) -> Result<()> {
        let (folder, queries) = (tempfile::tempdir().unwrap(), Rows::gaussian([2, self.collection.dim()], 1));
        self.collection.save(folder.path().join("saved"))?;
        let loaded = Collection::load(self.collection.device(), folder.path().join("saved"))?;
        assert_eq!(loaded.search(&queries, K)?, self.collection.search(&queries, K)?);
        self.collection = loaded;
        Ok(())
    }
}

/// Grows to about `most` rows and shrinks again. Returns the indexes that it went through, and its last file.
fn play(
    device: &Device,
    params: &CollectionParams,
    [dim, most, limit]: [usize; 3],
    seed: u64,
) -> Result<(Vec<String>, Vec<u8>)> {
    let collection = Collection::new(device, dim, &params.clone().memory_limit(limit))?;
    let mut game = Game { collection, items: BTreeMap::new(), random: random(seed), score: [0; 2] };
    let (mut indexes, mut is_growing, keys) = (Vec::new(), true, most + most / 2);
    while is_growing || game.items.len() > most / 40 {
        let bulk = (game.items.len() / 3).max(most / 20);
        let count = if game.random.random_bool(0.5) {
            1 + game.random.random_range(0..bulk)
        } else {
            game.random.random_range(1..4)
        };
        match (game.random.random_range(0..10), is_growing) {
            (0..6, true) => game.upsert(count.min(most - game.items.len()), keys)?,
            (0..6, false) => game.remove(count * keys / game.items.len(), keys)?,
            (6, _) => game.remove(count.min(8), keys)?,
            (7, _) => game.upsert(1, keys)?,
            (8, _) => game.reload()?,
            _ => game.get(keys)?,
        }
        game.search(sized(device, [2, 6, 6]))?;
        assert!(game.collection.memory_bytes()? <= limit, "{:?}", game.collection);
        is_growing &= game.items.len() < most - most / 20;
        indexes.push(fact(&game.collection, "index")?);
    }
    assert!(
        game.score[0] as f64 >= (game.collection.recall() - 0.02) * game.score[1] as f64,
        "{:?}",
        game.score
    );
    indexes.dedup();
    Ok((indexes, game.collection.to_bytes()?))
}

fn agrees_with_a_dictionary_across_each_change_of_index(device: &Device) -> Result<()> {
    let params = CollectionParams::new().most_flat_rows(sized(device, [40, 400, 400]));
    let sizes = sized(device, [[16, 700, 220_000], [256, 5_000, 11_500_000], [64, 6_000, 1_500_000]]);
    let (indexes, _) = play(device, &params, sizes, 1)?;
    assert_eq!([&indexes[0], &indexes[indexes.len() - 1]], ["flat"; 2], "{indexes:?}");
    let seen = BTreeSet::from_iter(indexes.into_iter().map(|index| index.replace(char::is_numeric, "")));
    let expected: &[&str] = if device.is_cpu() {
        &["cagra", "flat", "ivf-flat"]
    } else {
        &["cagra", "cagra-host", "flat", "ivf-rq"]
    };
    assert_eq!(Vec::from_iter(seen), expected);
    Ok(())
}
on_devices!(agrees_with_a_dictionary_across_each_change_of_index: cpu, simulator, cuda);

fn the_same_calls_give_the_same_file(device: &Device) -> Result<()> {
    let params = CollectionParams::new().most_flat_rows(100).metric(Metric::Cosine).recall(0.9);
    let [first, second] = [0; 2].map(|_| play(device, &params, [8, 900, usize::MAX], 3));
    assert!(first? == second?);
    Ok(())
}
on_devices!(the_same_calls_give_the_same_file: cpu, cuda);
