//! k-means.

use warpnear_quant::kmeans::{KMeans, KMeansParams};
use warpnear_tests::{
    Device, ELEMENT_TYPES, Error, HugeRows, Layout, Metric, Result, Rows, assert_error, distance,
    fail_each_allocation, on_every_device, on_large_devices, on_real_devices, on_threads, sized,
};

on_every_device!(
    rows_of_every_type_and_layout_go_to_their_nearest_centroid,
    a_step_moves_each_centroid_to_the_mean_of_its_rows,
    a_training_goes_on_from_given_centroids,
    any_dimension_and_number_of_clusters_works,
    no_cluster_is_left_empty,
    five_clusters_on_a_line_are_found,
    identical_rows_end_the_training,
    rows_that_are_not_finite_are_ignored,
    spherical_centroids_have_unit_length,
    the_seed_alone_decides_the_centroids,
    a_sample_and_a_small_budget_are_enough,
    bad_input_is_an_error_with_the_numbers,
    running_out_of_memory_is_an_error,
);
on_real_devices!(the_objective_matches_plain_lloyd_iterations, separate_clusters_get_a_centroid_each);
on_large_devices!(rows_may_hold_over_four_billion_elements);

fn clustered(device: &Device, dim: usize) -> Rows {
    Rows::clustered([sized(device, [300, 2_000, 30_000]), dim], 6, 1)
}

/// Few iterations where they are slow.
fn brief(device: &Device, clusters: usize) -> KMeansParams {
    KMeansParams::new(clusters).iterations(sized(device, [2, 5, 10]))
}

fn centroids(model: &KMeans) -> Result<Rows> {
    Ok(Rows::from_values(model.centroids().to_vec()?, model.centroids().columns()))
}

fn nearest(centroids: &Rows, row: &[f32], metric: Metric) -> (usize, f64) {
    let distances =
        (0..centroids.rows()).map(|cluster| (cluster, distance(metric, row, centroids.row(cluster))));
    distances.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap()
}

/// Checks `assign` and `objective` against f64, and returns the clusters' sizes.
#[track_caller]
fn check(model: &KMeans, rows: &Rows, metric: Metric) -> Result<Vec<usize>> {
    let (centroids, assigned) = (centroids(model)?, model.assign(rows)?.to_vec()?);
    assert!(centroids.values().iter().all(|value| value.is_finite()));
    assert_eq!(assigned.len(), rows.rows());
    let (mut sizes, mut objective, mut slack) = (vec![0; centroids.rows()], 0.0, 0.0);
    for (row, &cluster) in assigned.iter().enumerate() {
        if !rows.is_finite(row) {
            assert_eq!(cluster, u32::MAX);
            continue;
        }
        let (_, least) = nearest(&centroids, rows.row(row), metric);
        let tolerance = if metric == Metric::Cosine { 2e-4 } else { 2e-4 * least };
        let given = distance(metric, rows.row(row), centroids.row(cluster as usize));
        assert!(
            given <= least + tolerance,
            "row {row} is {given} from its centroid, but {least} from another"
        );
        sizes[cluster as usize] += 1;
        (objective, slack) = (objective + least, slack + tolerance);
    }
    approx::assert_abs_diff_eq!(model.objective(rows)?, objective, epsilon = slack);
    Ok(sizes)
}

/// One of Lloyd's iterations in f64, and the objective before it. An empty cluster stays where it is.
fn lloyd_step(centroids: &Rows, rows: &Rows) -> (Rows, f64) {
    let (mut sums, mut sizes) = (vec![0.0; centroids.values().len()], vec![0.0; centroids.rows()]);
    let mut objective = 0.0;
    for row in rows.values().chunks(rows.dim()) {
        let (cluster, distance) = nearest(centroids, row, Metric::L2);
        sums[cluster * rows.dim()..].iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value));
        (sizes[cluster], objective) = (sizes[cluster] + 1.0, objective + distance);
    }
    let mean = |cluster: usize, column| match sizes[cluster] {
        0.0 => centroids.row(cluster)[column],
        size => (sums[cluster * rows.dim() + column] / size) as f32,
    };
    (Rows::from_fn([centroids.rows(), rows.dim()], mean), objective)
}

fn rows_of_every_type_and_layout_go_to_their_nearest_centroid(device: &Device) -> Result<()> {
    for (element, layout) in
        ELEMENT_TYPES.into_iter().zip(Layout::GAPPED.into_iter().chain([Layout::CONTIGUOUS]))
    {
        let rows = clustered(device, 16).converted(element);
        let placed = rows.laid_out(device, layout)?;
        let model = KMeans::train(device, &placed, &brief(device, 9))?;
        assert_eq!((model.centroids().device(), model.centroids().rows()), (device, 9));
        assert!(!check(&model, &rows, Metric::L2)?.contains(&0));
        assert_eq!(model.assign(&placed)?.to_vec()?, model.assign(&rows)?.to_vec()?);
    }
    Ok(())
}

fn a_step_moves_each_centroid_to_the_mean_of_its_rows(device: &Device) -> Result<()> {
    for (scale, offset) in [(1.0, 0.0), (1e5, 0.0), (1e-6, 0.0), (1.0, 1e3)] {
        let rows =
            Rows::gaussian([sized(device, [300, 2_000, 30_000]), 10], 1).map(|value| value * scale + offset);
        let after = |iterations| KMeans::train(device, &rows, &KMeansParams::new(5).iterations(iterations));
        let (before, model) = (centroids(&after(1)?)?, after(2)?);
        let (wanted, _) = lloyd_step(&before, &rows);
        // A near tie may send a row or two either way.
        let epsilon = scale * (1e-3 + 50.0 / rows.rows() as f32).min(0.02);
        approx::assert_abs_diff_eq!(centroids(&model)?.values(), wanted.values(), epsilon = epsilon);
        check(&model, &rows, Metric::L2)?;
    }
    Ok(())
}

fn any_dimension_and_number_of_clusters_works(device: &Device) -> Result<()> {
    let many = sized(device, [[260, 5, 130], [3_000, 5, 700], [20_000, 5, 4_100]]);
    let widest = sized(device, [[4, 4_099, 2], [12, 65_536, 3], [200, 65_536, 5]]);
    for [rows, dim, clusters] in
        [[1, 3, 1], [5, 2, 5], [200, 1, 7], [150, 131, 1], [150, 67, 4], many, widest]
    {
        let rows = Rows::gaussian([rows, dim], 1);
        let model = KMeans::train(device, &rows, &KMeansParams::new(clusters).iterations(2))?;
        assert!(!check(&model, &rows, Metric::L2)?.contains(&0));
        assert_eq!(model.assign(&rows.select(0..0))?.rows(), 0);
    }
    Ok(())
}

fn five_clusters_on_a_line_are_found(device: &Device) -> Result<()> {
    let noise = Rows::gaussian([500, 1], 1);
    let rows = Rows::from_fn([500, 1], |row, _| (row / 100 * 100) as f32 + noise.row(row)[0]);
    for seed in 0..sized(device, [1, 30, 30]) {
        let model = KMeans::train(device, &rows, &brief(device, 5).seed(seed))?;
        let mut found =
            Vec::from_iter(model.centroids().to_vec()?.into_iter().map(|centre| centre.round() as i32));
        found.sort_unstable();
        assert_eq!(found, [0, 100, 200, 300, 400], "seed {seed}");
    }
    Ok(())
}

/// The clusters' sizes run from 5 rows to 100.
fn separate_clusters_get_a_centroid_each(device: &Device) -> Result<()> {
    for (clusters, dim, spread, spherical) in
        [(20, 4, 0.02, false), (100, 64, 0.3, false), (300, 16, 0.05, true)]
    {
        let centres = Rows::gaussian([clusters, dim], 1);
        let labels =
            Vec::from_iter((0..clusters).flat_map(|label| std::iter::repeat_n(label, 5 + label * 37 % 96)));
        let noise = Rows::gaussian([labels.len(), dim], 2);
        let value =
            |row: usize, column: usize| centres.row(labels[row])[column] + spread * noise.row(row)[column];
        let rows = Rows::from_fn([labels.len(), dim], value);
        for seed in 0..3 {
            let model =
                KMeans::train(device, &rows, &KMeansParams::new(clusters).spherical(spherical).seed(seed))?;
            let mut pairs = Vec::from_iter(model.assign(&rows)?.to_vec()?.into_iter().zip(&labels));
            pairs.sort_unstable();
            pairs.dedup();
            assert!(
                pairs.iter().map(|pair| pair.0).eq(0..clusters as u32),
                "{clusters} clusters, seed {seed}"
            );
        }
    }
    Ok(())
}

/// Nearly all first picks are the same point.
fn no_cluster_is_left_empty(device: &Device) -> Result<()> {
    let distinct = Rows::gaussian([20, 6], 1);
    let rows = distinct.select((0..sized(device, [200, 2_000, 20_000])).map(|_| 0).chain(1..20));
    for (clusters, iterations) in [(12, 3), (20, 1), (8, 0)] {
        let model = KMeans::train(device, &rows, &KMeansParams::new(clusters).iterations(iterations))?;
        assert!(!check(&model, &rows, Metric::L2)?.contains(&0), "{clusters} clusters");
    }
    Ok(())
}

fn identical_rows_end_the_training(device: &Device) -> Result<()> {
    let rows = Rows::from_fn([2_000, 4], |_, column| column as f32 + 0.1);
    let model = KMeans::train(device, &rows, &brief(device, 8))?;
    check(&model, &rows, Metric::L2)?;
    assert_eq!(model.objective(&rows)?, 0.0);
    Ok(())
}

fn rows_that_are_not_finite_are_ignored(device: &Device) -> Result<()> {
    // The finite values of the spoiled rows are far from the others, and would drag a centroid away.
    let clean = clustered(device, 7);
    let rows = Rows::from_fn(
        [clean.rows(), 7],
        |row, column| if row % 3 == 0 { 1e30 } else { clean.row(row)[column] },
    );
    let rows = rows.spoiled((0..clean.rows()).step_by(3));
    let model = KMeans::train(device, &rows, &brief(device, 6))?;
    assert!(!check(&model, &rows, Metric::L2)?.contains(&0));
    assert!(centroids(&model)?.values().iter().all(|value| value.abs() < 10.0));
    Ok(())
}

fn spherical_centroids_have_unit_length(device: &Device) -> Result<()> {
    let directions = clustered(device, 12);
    let length = |row: usize| [1e-3, 1.0, 1e3, 1.0, 0.0][row % 5];
    let rows =
        Rows::from_fn([directions.rows(), 12], |row, column| directions.row(row)[column] * length(row));
    let model = KMeans::train(device, &rows, &brief(device, 5).spherical(true))?;
    assert!(!check(&model, &rows, Metric::Cosine)?.contains(&0));
    for centroid in centroids(&model)?.values().chunks(12) {
        approx::assert_abs_diff_eq!(distance(Metric::InnerProduct, centroid, centroid), 1.0, epsilon = 1e-4);
    }
    Ok(())
}

fn the_seed_alone_decides_the_centroids(device: &Device) -> Result<()> {
    let rows = clustered(device, 9);
    let train = |seed| KMeans::train(device, &rows, &brief(device, 10).seed(seed))?.centroids().to_vec();
    let first = train(1)?;
    assert_ne!(train(2)?, first);
    on_threads(sized(device, [2, 3, 8]), |_| {
        assert_eq!(train(1)?, first);
        Ok(())
    })
}

fn a_sample_and_a_small_budget_are_enough(device: &Device) -> Result<()> {
    // Sorted by cluster, so that a sample of the first rows would miss one.
    let rows = Rows::from_fn([sized(device, [400, 4_000, 40_000]), 3], |row, column| {
        (row * 7 + column) as f32 % 5.0
    });
    let half = rows.rows() / 2;
    let rows = rows.select(0..half).followed_by(&rows.select(0..half).map(|value| value + 1_000.0));
    let device = &device.clone().with_scratch_budget(2_000);
    for input in [rows.vectors(), rows.on(device)?.vectors()] {
        let model =
            KMeans::train(device, input, &KMeansParams::new(2).iterations(4).training_rows_per_cluster(20))?;
        assert_eq!(check(&model, &rows, Metric::L2)?, [half, half]);
    }
    Ok(())
}

fn bad_input_is_an_error_with_the_numbers(device: &Device) -> Result<()> {
    let train = |rows: &Rows, clusters| KMeans::train(device, rows, &brief(device, clusters));
    let rows = Rows::gaussian([17, 4], 1);
    let too_few = assert_error(train(&rows, 23), &["17", "23"]);
    assert!(matches!(too_few, Error::TooFewTrainingVectors { rows: 17, centroids: 23, .. }));
    assert_error(train(&rows.select(0..17).spoiled(0..6), 12), &["11 finite", "12"]);
    assert_error(train(&rows.select(0..0), 1), &["0 finite"]);
    assert_error(train(&rows, 0), &["0 clusters"]);
    assert_error(train(&Rows::gaussian([1, 65_537], 1), 1), &["65537", "65536"]);
    let (model, longer) = (train(&rows, 2)?, Rows::gaussian([1, 5], 1));
    assert_error(model.assign(&longer), &["4", "5"]);
    assert_error(model.objective(&longer), &["4", "5"]);
    Ok(())
}

fn running_out_of_memory_is_an_error(device: &Device) -> Result<()> {
    let (rows, params) = (Rows::gaussian([40, 4], 1), KMeansParams::new(3).iterations(1));
    let mut model =
        fail_each_allocation(device, &mut (), |()| KMeans::train(device, &rows, &params), |()| Ok(()))?;
    assert_eq!(model.centroids().to_vec()?, KMeans::train(device, &rows, &params)?.centroids().to_vec()?);
    fail_each_allocation(device, &mut model, |model| model.assign(&rows), |_| Ok(()))?;
    check(&model, &rows, Metric::L2).map(drop)
}

fn a_training_goes_on_from_given_centroids(device: &Device) -> Result<()> {
    let rows = clustered(device, 8);
    let (start, params) = (rows.select(0..5), KMeansParams::new(5));
    let kept = KMeans::train_from(device, &rows, &start, &params.clone().iterations(0))?;
    assert_eq!(centroids(&kept)?.values(), start.values());

    let moved = KMeans::train_from(device, &rows, &start, &params.clone().iterations(2))?;
    let plain = (0..2).fold(rows.select(0..5), |centroids, _| lloyd_step(&centroids, &rows).0);
    approx::assert_abs_diff_eq!(centroids(&moved)?.values(), plain.values(), epsilon = 1e-3);

    let unit = KMeans::train_from(device, &rows, &start, &params.clone().iterations(0).spherical(true))?;
    let squares: f32 = centroids(&unit)?.row(3).iter().map(|value| value * value).sum();
    approx::assert_relative_eq!(squares, 1.0, epsilon = 1e-5);

    assert_error(
        KMeans::train_from(device, &rows, &rows.select(0..4), &params),
        &["4 starting centroids for 5"],
    );
    let spoilt = Rows::from_values(vec![f32::NAN; 40], 8);
    assert_error(KMeans::train_from(device, &rows, &spoilt, &params), &["centroid 0 has a NaN"]);
    Ok(())
}

/// Faiss's method: as many iterations from randomly chosen rows.
fn the_objective_matches_plain_lloyd_iterations(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([5_000, 16], 1);
    let plain = (0..20).fold(rows.select(0..50), |centroids, _| lloyd_step(&centroids, &rows).0);
    let objective = KMeans::train(device, &rows, &KMeansParams::new(50))?.objective(&rows)?;
    approx::assert_relative_eq!(objective, lloyd_step(&plain, &rows).1, max_relative = 0.01);
    Ok(())
}

fn rows_may_hold_over_four_billion_elements(device: &Device) -> Result<()> {
    let huge = HugeRows::on(device)?;
    let model = KMeans::train(device, &huge.matrix, &KMeansParams::new(4).iterations(1))?;
    let (assigned, landmarks) = (model.assign(&huge.matrix)?.to_vec()?, HugeRows::landmarks(200));
    let (centroids, rows) = (centroids(&model)?, HugeRows::select(&landmarks));
    assert!(centroids.values().iter().all(|value| (value - 127.5).abs() < 20.0));
    for (row, &landmark) in rows.values().chunks(rows.dim()).zip(&landmarks) {
        let given = distance(Metric::L2, row, centroids.row(assigned[landmark] as usize));
        approx::assert_relative_eq!(given, nearest(&centroids, row, Metric::L2).1, max_relative = 2e-4);
    }
    Ok(())
}
