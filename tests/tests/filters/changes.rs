//! Filters that are kept while their index changes.

use rand::Rng;
use warpnear::{Filter, Request};
use warpnear_tests::{Device, Found, Metric, Reference, Result, Rows, on_devices, random, sized};

use crate::{every_kind, one_in, search};

fn kept_filters_follow_every_change(device: &Device) -> Result<()> {
    let (count, rounds) = sized(device, [(200, 4), (1_500, 40), (4_000, 40)]);
    let (first, queries) = (Rows::gaussian([count, 8], 1), Rows::gaussian([4, 8], 2));
    let ids = count + count / 4;
    let filters = [one_in(9, 0, ids)?, one_in(11, 1, ids)?, one_in(2, 0, ids)?, one_in(3, 0, ids)?.not()?];
    for mut index in every_kind(device, &first, Metric::L2)? {
        let (mut base, mut random) = (first.followed_by(&Rows::gaussian([ids - count, 8], 3)), random(4));
        let mut is_held = Vec::from_iter((0..ids).map(|row| row < count));
        for round in 0..rounds {
            // Some filters sit out a few rounds.
            let each = Vec::from_iter(
                (0..4).map(|query| &filters[if round % 3 == 1 { query / 2 * 2 } else { query }]),
            );
            let exact = Request::new().recall(1.0);
            let check = |found: &Found, filter_of: &(dyn Fn(usize) -> Filter + Sync)| {
                Reference::new(&base, &queries, Metric::L2).assert_exact_among(found, |query| {
                    let filter = filter_of(query);
                    Vec::from_iter((0..ids).filter(|&row| is_held[row] && filter.allows(row as i64)))
                });
            };
            // Enough results that a stale mark is likely to show.
            let k = count / 12;
            check(&search(&*index, &queries, k, exact.clone(), &each)?, &|query| each[query].clone());
            check(&index.search((&queries).into(), k, &exact.filter(each[0]))?.into(), &|_| each[0].clone());

            let mut some = || {
                Vec::from_iter(
                    (0..random.random_range(1..count / 20)).map(|_| random.random_range(0..ids as i64)),
                )
            };
            let (written, removed) = (some(), some());
            let rows = Rows::gaussian([written.len(), 8], 10 + round);
            index.upsert((&rows).into(), (&written).into())?;
            for (row, &id) in written.iter().enumerate() {
                base.row_mut(id as usize).copy_from_slice(rows.row(row));
                is_held[id as usize] = true;
            }
            index.remove((&removed).into())?;
            removed.iter().for_each(|&id| is_held[id as usize] = false);
        }
    }
    Ok(())
}
on_devices!(kept_filters_follow_every_change: cpu, simulator, cuda);

/// A card shows which kernels ran.
fn a_change_costs_a_kept_filter_no_pass_over_the_ids(device: &Device) -> Result<()> {
    let (base, queries) = (Rows::gaussian([200, 8], 1), Rows::gaussian([2, 8], 2));
    for mut index in every_kind(device, &base, Metric::L2)?.into_iter().take(3) {
        let (narrow, broad) = (one_in(9, 0, 300)?, one_in(2, 0, 300)?);
        for round in 0..2 {
            let (found, kernels) = device
                .ledger()
                .time_kernels(|| search(&*index, &queries, 3, Request::new(), &[&narrow, &broad]));
            let passes = kernels.iter().any(|kernel| ["choose_rows", "ivf_mark"].contains(&kernel.name));
            assert_eq!(passes, round == 0, "{:?}", Vec::from_iter(kernels.iter().map(|kernel| kernel.name)));
            assert_eq!(found?.ids.contains(&216), round == 1);
            index.add_with_ids((&queries).into(), (&[216, 217]).into())?;
        }
    }
    Ok(())
}
on_devices!(a_change_costs_a_kept_filter_no_pass_over_the_ids: simulator);
