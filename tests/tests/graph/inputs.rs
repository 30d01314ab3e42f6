//! Element types, and awkward values.

use warpnear_nndescent::{GraphParams, Start, build};
use warpnear_tests::{
    Device, ELEMENT_TYPES, ElementType, Found, HugeRows, Metric, Result, Rows, on_devices, on_large_devices,
    on_real_devices, sized, warnings_of,
};

use crate::{assert_recall, assert_well_formed, by_descent};

fn every_element_type_works(device: &Device) -> Result<()> {
    let rows = Rows::clustered([sized(device, [70, 1500, 20_000]), 19], 8, 1);
    for (element, &metric) in ELEMENT_TYPES.into_iter().zip(Metric::NUMERIC) {
        for &metric in sized(device, [&[metric][..], &[metric], Metric::NUMERIC]) {
            assert_recall(device, &rows.converted(element), 8, (metric, by_descent(metric)), 0.97)?;
        }
    }
    Ok(())
}
on_devices!(every_element_type_works: cpu, simulator, cuda);

fn identical_rows_have_no_loops_or_repeats(device: &Device) -> Result<()> {
    let (copies, others) = sized(device, [(90, 20), (2000, 300), (200_000, 20_000)]);
    let same = Rows::gaussian([1, 16], 2).select(std::iter::repeat_n(0, copies));
    let mixed = Rows::gaussian([others, 16], 3).followed_by(&same);
    for (rows, metric) in [(&same, Metric::L2), (&same, Metric::L1), (&mixed, Metric::Cosine)] {
        let graph = assert_recall(device, rows, 10, (metric, by_descent(metric)), 0.97)?;
        assert_eq!(Found::from(graph.neighbors).row(rows.rows() - 1).1, [0.0; 10]);
    }
    assert_well_formed(
        &same,
        &build(device, &same.select(0..copies), 10, &GraphParams::new())?.neighbors.into(),
    );
    Ok(())
}
on_devices!(identical_rows_have_no_loops_or_repeats: cpu, simulator, cuda);

fn rows_that_are_not_finite_are_left_out(device: &Device) -> Result<()> {
    let count = sized(device, [90, 2000, 30_000]);
    let some = Rows::clustered([count, 10], 6, 4).spoiled((0..count).step_by(7));
    let most = Rows::clustered([count, 10], 6, 4).spoiled((0..count).filter(|row| row % (count / 5) != 1));
    let all = Rows::gaussian([count, 10], 4).spoiled(0..count);
    for (rows, metric) in [(&some, Metric::L2), (&most, Metric::Cosine), (&all, Metric::L1)] {
        assert_recall(device, rows, 8, (metric, by_descent(metric)), 0.97)?;
    }
    let metric = Metric::InnerProduct;
    assert_recall(device, &some, 8, (metric, by_descent(metric).start(Start::Random)), 0.95)?;
    assert_recall(device, &some, 8, (metric, GraphParams::new().metric(metric)), 0.98).map(drop)
}
on_devices!(rows_that_are_not_finite_are_left_out: cpu, simulator, cuda);

fn a_warning_counts_the_rows_that_are_left_out(device: &Device) -> Result<()> {
    for params in [by_descent(Metric::L2), GraphParams::new()] {
        for (spoiled, expected) in [(&[][..], None), (&[0, 7, 39], Some("3 of 40 rows"))] {
            let rows = Rows::gaussian([40, 6], 4).map(|value| value * 1e25).spoiled(spoiled.iter().copied());
            let (graph, warnings) = warnings_of(|| build(device, &rows, 3, &params));
            graph?;
            assert_eq!(Vec::from_iter(warnings.iter().map(|warning| &warning[..12])), expected.as_slice());
        }
    }
    Ok(())
}
on_devices!(a_warning_counts_the_rows_that_are_left_out: cpu, simulator, cuda);

fn scale_and_offset_do_not_matter(device: &Device) -> Result<()> {
    let rows = Rows::clustered([sized(device, [70, 1500, 20_000]), 16], 8, 5);
    let changes = [(1e5, 0.0), (1e-6, 0.0), (1.0, 1000.0), (1e15, 0.0), (1e-15, 0.0)];
    for ((scale, offset), &simulated) in changes.into_iter().zip(Metric::NUMERIC.iter().rev().cycle().skip(1))
    {
        let rows = rows.map(|value| value * scale + offset);
        // With an offset, products differ by less than an f32 can show.
        for &metric in sized(device, [&[simulated][..], Metric::NUMERIC, Metric::NUMERIC])
            .iter()
            .filter(|&&metric| offset == 0.0 || metric != Metric::InnerProduct)
        {
            assert_recall(device, &rows, 10, (metric, by_descent(metric)), 0.97)?;
        }
    }
    Ok(())
}
on_devices!(scale_and_offset_do_not_matter: cpu, simulator, cuda);

fn the_largest_dimension_works(device: &Device) -> Result<()> {
    let rows = Rows::clustered([70, 65_536], 4, 9);
    for metric in [Metric::L2, Metric::L1] {
        assert_recall(device, &rows, 6, (metric, by_descent(metric)), 0.97)?;
    }
    Ok(())
}
on_real_devices!(the_largest_dimension_works);

fn rows_may_take_over_four_gigabytes(device: &Device) -> Result<()> {
    // Random bytes have no neighbours to speak of, so this checks distances and not recall.
    let params = GraphParams::new().max_rounds(1);
    let found =
        Found::from(build(device, &HugeRows::on(device)?.matrix, 3, &params.include_self(true))?.neighbors);
    for row in HugeRows::landmarks(50) {
        let (ids, distances) = found.row(row);
        assert!(ids[0] != ids[1] && ids[1] != ids[2] && distances.is_sorted());
        HugeRows::assert_found(&[row], Found { ids: ids.to_vec(), distances: distances.to_vec(), k: 3 });
    }
    Ok(())
}
on_large_devices!(rows_may_take_over_four_gigabytes);

fn tight_clusters_far_apart_are_resolved(device: &Device) -> Result<()> {
    let count = sized(device, [120, 2000, 40_000]);
    let (centres, noise) = (Rows::gaussian([3, 12], 6), Rows::gaussian([count, 12], 7));
    let rows = Rows::from_fn([count, 12], |row, column| {
        centres.row(row % 3)[column] + 1e-4 * noise.row(row)[column]
    });
    for metric in [Metric::L2, Metric::L1] {
        assert_recall(device, &rows, 8, (metric, by_descent(metric)), 0.97)?;
    }
    Ok(())
}
on_devices!(tight_clusters_far_apart_are_resolved: cpu, simulator, cuda);

fn an_outlier_and_zero_rows_disturb_nobody(device: &Device) -> Result<()> {
    let mut rows = Rows::gaussian([sized(device, [100, 1500, 20_000]), 10], 8);
    rows.row_mut(3).fill(1e12);
    (10..40).for_each(|row| rows.row_mut(row).fill(0.0));
    for metric in [Metric::L2, Metric::Cosine] {
        assert_recall(device, &rows, 8, (metric, by_descent(metric)), 0.97)?;
    }
    Ok(())
}
on_devices!(an_outlier_and_zero_rows_disturb_nobody: cpu, simulator, cuda);

fn the_join_is_as_precise_as_the_rows_need(device: &Device) -> Result<()> {
    let plain = Rows::gaussian([sized(device, [140, 1000, 5000]), 150], 9);
    let (mut spiked, narrow) = (plain.map(|value| value), Rows::gaussian([plain.rows(), 5], 9));
    (0..plain.rows()).step_by(10).for_each(|row| spiked.row_mut(row)[0] = 200.0);
    for (rows, metric, kernel) in [
        (&plain, Metric::L2, "join_mma_i8"),
        (&plain, Metric::Cosine, "join_mma_i8"),
        (&plain, Metric::L1, "join_l1_u8"),
        (&plain, Metric::InnerProduct, "join_mma_f16"),
        (&plain.converted(ElementType::U8), Metric::InnerProduct, "join_mma_i8"),
        (&spiked, Metric::L2, "join_mma_f16"),
        (&spiked, Metric::L1, "join_l1_f16"),
        (&narrow, Metric::L2, "join_f32"),
    ] {
        let params = by_descent(metric).recall_sample(140).target_recall(0.98);
        let (graph, launched) =
            device.ledger().time_kernels(|| assert_recall(device, rows, 8, (metric, params), 0.97));
        graph?;
        let joins = launched.iter().map(|launch| launch.name).filter(|name| name.starts_with("join"));
        assert!(device.is_cpu() || Vec::from_iter(joins) == [kernel], "{metric} did not take {kernel}");
    }
    Ok(())
}
on_devices!(the_join_is_as_precise_as_the_rows_need: cpu, simulator, cuda);
