//! Indexes whose rows stay in the host's memory.

use warpnear_cagra::{Filter, Index};
use warpnear_tests::{Device, ElementType, Found, Metric, Reference, Result, fail_each_allocation, sized};

use crate::{Contents, assert_recall, on_each_back_end, params, surface, width};

const DIM: usize = 21;

/// The index takes the rows' bytes less on a card.
#[track_caller]
fn assert_lighter(index: &Index, than: &Index, row_bytes: usize) {
    let spared = if index.device().is_cpu() { 0 } else { index.len() * row_bytes };
    assert!(index.has_host_originals() && !than.has_host_originals());
    assert_eq!(index.memory_bytes() + spared, than.memory_bytes());
}

fn rows_on_the_host_give_the_same_index(device: &Device) -> Result<()> {
    let (base, queries) =
        (surface([sized(device, [120, 1_500, 30_000]), DIM], 1).spoiled([7]), surface([5, DIM], 2));
    let (params, ledger) = (params(device, Metric::Cosine), device.ledger());
    let usual = Index::build(device, &base, &params)?;
    let before = ledger.used();
    let index = Index::build(device, &base, &params.host_originals(true))?;
    assert!(device.is_cpu() || ledger.used() - before <= index.memory_bytes());
    assert_eq!(Contents::of(&index)?, Contents::of(&usual)?);

    // The file's rows were written with no room to spare, and the choice survives a stay on the CPU.
    let usual = Index::from_bytes(device, &usual.to_bytes()?)?;
    let index = Index::from_bytes(&Device::cpu(), &index.to_bytes()?)?.to_device(device)?;
    assert_lighter(&index, &usual, 4 * DIM);
    for params in [width(16), width(usize::MAX), width(16).filter(&Filter::allow((0..99).step_by(9))?)] {
        assert!(
            Found::from(index.search(&queries, 5, &params)?) == usual.search(&queries, 5, &params)?.into()
        );
    }
    Reference::new(&base, &queries, Metric::Cosine).assert_exact(index.search(
        &queries,
        5,
        &width(usize::MAX),
    )?);
    Ok(())
}

fn rows_stay_on_the_host_through_changes(device: &Device) -> Result<()> {
    let (rows, frugal) = (
        sized(device, [100, 1_000, 20_000]),
        device.clone().with_scratch_budget(sized(device, [2 << 10, 16 << 10, 256 << 10])),
    );
    let (base, queries) = (surface([rows, DIM], 1).converted(ElementType::F16), surface([5, DIM], 2));
    let (kept, params) = (rows - rows / 10, params(device, Metric::L2));
    let mut index =
        Index::build(&Device::cpu(), &base.select(0..kept), &params.clone().host_originals(true))?
            .to_device(device)?;
    index.add(&base.select(kept..rows))?;
    assert_recall(&index, [&base, &queries], 5, &width(32), 0.96)?;
    assert_eq!(index.reconstruct(&[0, rows as i64 - 1])?.to_vec()?, base.select([0, rows - 1]).values());

    index.remove(&Vec::from_iter(kept as i64..rows as i64))?;
    let mut index = fail_each_allocation(&frugal, &mut index, |index| index.to_device(&frugal), |_| Ok(()))?;
    index.compact()?;
    assert_lighter(
        &index,
        &Index::build(&frugal, &base.select(0..kept), &params)?,
        (2 * DIM).next_multiple_of(4),
    );
    assert_recall(&index, [&base.select(0..kept), &queries], 5, &width(32), 0.96).map(drop)
}

on_each_back_end!(rows_on_the_host_give_the_same_index, rows_stay_on_the_host_through_changes);
