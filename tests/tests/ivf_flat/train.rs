//! Training.

use warpnear_ivf::{Index, IndexParams, SearchParams};
use warpnear_tests::{
    Device, Error, Found, Metric, Reference, Result, Rows, assert_error, on_every_device, on_real_devices,
    sized,
};

use crate::{every_list, state, untrained, usual_rows};

on_every_device!(
    five_rows_build_with_the_defaults,
    too_few_rows_are_an_error_with_both_numbers,
    identical_rows_train_and_are_found,
    rows_that_are_not_finite_are_ignored,
    the_seed_alone_decides_the_index,
    an_empty_index_finds_only_padding,
);
on_real_devices!(a_few_probes_find_nearly_all_neighbours_in_clustered_data);

fn five_rows_build_with_the_defaults(device: &Device) -> Result<()> {
    for rows in
        [Rows::gaussian([5, 6], 1), Rows::gaussian([1, 6], 1), Rows::gaussian([5, 6], 1).spoiled(1..5)]
    {
        let found =
            Index::build(device, &rows, &IndexParams::new())?.search(&rows, 7, &SearchParams::new())?;
        Reference::new(&rows, &rows, Metric::L2).assert_exact(found);
    }
    Ok(())
}

fn too_few_rows_are_an_error_with_both_numbers(device: &Device) -> Result<()> {
    let train = |rows: &Rows, lists| Index::train(device, rows, &IndexParams::new().lists(lists));
    let rows = Rows::gaussian([17, 4], 1);
    let error = assert_error(train(&rows, 23), &["17", "23", "lists"]);
    assert!(matches!(error, Error::TooFewTrainingVectors { rows: 17, centroids: 23, .. }));
    assert_error(train(&rows, 0), &["0 lists"]);
    assert_error(train(&rows.select(0..0), 1), &["0 finite"]);
    assert_error(Index::train(device, &rows.select(0..3).spoiled(0..3), &IndexParams::new()), &["0 finite"]);
    let rows = rows.spoiled(3..9);
    assert_error(train(&rows, 12), &["11", "12"]);
    assert_error(Index::from_centroids(device, &rows, &IndexParams::new()), &["centroid 3", "NaN"]);
    Ok(())
}

fn identical_rows_train_and_are_found(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([1, 4], 1).select([0; 2_000]);
    let index =
        Index::build(device, &rows, &IndexParams::new().lists(16).iterations(sized(device, [2, 20, 20])))?;
    // All centroids are one point, so the one list that is probed must be the one that was filled.
    let (query, params) = (rows.select(0..1), SearchParams::new().probes(1));
    let found = Found::from(index.search(&query, 30, &params)?);
    Reference::new(&rows, &query, Metric::L2).assert_exact(&found);
    assert_eq!(found.distances, [0.0; 30]);
    Ok(())
}

fn rows_that_are_not_finite_are_ignored(device: &Device) -> Result<()> {
    let rows = Rows::clustered([200, 5], 4, 1).spoiled((0..200).filter(|row| row % 10 != 0));
    for metric in [Metric::L2, Metric::Cosine] {
        let params = IndexParams::new().metric(metric).lists(8).iterations(2).training_rows_per_list(2);
        let index = Index::build(device, &rows, &params)?;
        assert!(index.centroids().to_vec()?.iter().all(|value| value.is_finite()));
        assert_eq!((index.len(), index.next_id()), (20, 200));
        assert!(!index.list_lengths().contains(&0));
    }
    Ok(())
}

fn the_seed_alone_decides_the_index(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([usual_rows(device), 8], 1);
    let build = |seed| -> Result<_> {
        let params = IndexParams::new().lists(6).iterations(2).training_rows_per_list(30).seed(seed);
        let index = Index::build(device, &rows.on(device)?, &params)?;
        Ok((index.centroids().to_vec()?, state(&index)?))
    };
    let first = build(1)?;
    assert!(build(1)? == first && build(2)? != first);
    Ok(())
}

fn an_empty_index_finds_only_padding(device: &Device) -> Result<()> {
    let index = untrained(device, [4, 6], &IndexParams::new().metric(Metric::InnerProduct))?;
    assert_eq!(
        (index.is_empty(), index.dim(), index.list_lengths(), index.device()),
        (true, 6, vec![0; 4], device)
    );
    for count in crate::BATCHES {
        let found = Found::from(index.search(&Rows::gaussian([count, 6], 1), 2, &every_list())?);
        assert_eq!(
            found,
            Found { ids: vec![-1; 2 * count], distances: vec![f32::NEG_INFINITY; 2 * count], k: 2 }
        );
    }
    Ok(())
}

fn a_few_probes_find_nearly_all_neighbours_in_clustered_data(device: &Device) -> Result<()> {
    let base = Rows::clustered([sized(device, [0, 10_000, 200_000]), 32], 50, 1);
    let queries = Rows::clustered([100, 32], 50, 2);
    for &metric in Metric::NUMERIC {
        let index = Index::build(device, &base, &IndexParams::new().lists(64).metric(metric))?;
        let found = index.search(&queries, 10, &SearchParams::new().probes(8))?;
        let recall = Reference::new(&base, &queries, metric).recall(found);
        assert!(recall >= 0.98, "{metric}: {recall}");
    }
    Ok(())
}
