//! Top-k against a stable sort.

use warpnear_search::NeighborsMut;
use warpnear_search::top_k::{Order, select, select_into};
use warpnear_tests::{
    Device, Found, Layout, Matrix, MatrixView, Result, Rows, assert_error, fail_each_allocation,
    on_every_device, on_large_devices, on_real_devices, sized,
};

on_every_device!(
    any_k_of_any_width_is_selected,
    k_may_be_thousands,
    ties_go_to_the_lower_column,
    sorted_and_crowded_scores_work,
    nan_is_never_chosen_but_infinity_is,
    scores_may_be_strided_and_anywhere,
    results_may_go_to_the_host,
    running_out_of_memory_is_an_error,
);
on_real_devices!(rows_may_be_many_or_long);
on_large_devices!(scores_may_take_over_four_gigabytes);

fn by_sorting(scores: &Rows, k: usize, order: Order) -> Found {
    let sign = if order == Order::Largest { -1.0 } else { 1.0 };
    let best = |row| {
        let mut all: Vec<_> =
            (0..).zip(scores.row(row).iter().copied()).filter(|(_, score)| !score.is_nan()).collect();
        all.sort_by(|a, b| (sign * a.1).partial_cmp(&(sign * b.1)).unwrap());
        all.into_iter().chain(std::iter::repeat((-1, sign * f32::INFINITY))).take(k)
    };
    let (ids, distances) = (0..scores.rows()).flat_map(best).unzip();
    Found { ids, distances, k }
}

#[track_caller]
fn assert_sorted_alike(found: impl Into<Found>, scores: &Rows, k: usize, order: Order) {
    let (found, wanted) = (found.into(), by_sorting(scores, k, order));
    assert_eq!((found.k, found.ids.len()), (k, wanted.ids.len()));
    for row in 0..scores.rows() {
        assert_eq!(found.row(row), wanted.row(row), "{order:?} {k} of {} in row {row}", scores.dim());
    }
}

#[track_caller]
fn check(device: &Device, scores: &Rows, k: usize) -> Result<()> {
    let matrix = Matrix::from_slice(device, scores.values(), [scores.rows(), scores.dim()])?;
    for order in [Order::Smallest, Order::Largest] {
        let found = select(device, &matrix, k, order)?;
        assert_eq!(found.ids.device(), device);
        assert_sorted_alike(found, scores, k, order);
    }
    Ok(())
}

fn any_k_of_any_width_is_selected(device: &Device) -> Result<()> {
    for columns in [1, 31, 256, 1_025, sized(device, [3_001, 20_001, 100_001])] {
        let scores = Rows::gaussian([sized(device, [2, 5, 40]), columns], 1);
        for k in [0, 1, 10, 32, 33, 257] {
            check(device, &scores, k)?;
        }
    }
    check(device, &Rows::gaussian([0, 5], 1), 3)?;
    let no_columns = select(device, MatrixView::from_slice(&[], [2, 0])?, 1, Order::Largest)?;
    assert_eq!(
        Found::from(no_columns),
        Found { ids: vec![-1; 2], distances: vec![f32::NEG_INFINITY; 2], k: 1 }
    );
    Ok(())
}

fn k_may_be_thousands(device: &Device) -> Result<()> {
    let rows = sized(device, [1, 3, 50]);
    for (columns, k) in [(9_000, 5_000), (5_000, 5_000), (2_500, 2_049), (1_000, 5_000)] {
        check(device, &Rows::gaussian([rows, columns], 1), k)?;
    }
    let columns = sized(device, [100, 100_000, 300_000]);
    check(device, &Rows::gaussian([2, columns], 2), columns / 3 * 2)
}

fn ties_go_to_the_lower_column(device: &Device) -> Result<()> {
    // Rounding leaves zeros of both signs, which tie.
    let scores = Rows::gaussian([2, sized(device, [2_500, 20_000, 200_000])], 1);
    for k in [1, 50, 1_100] {
        check(device, &scores.map(f32::round), k)?;
        check(device, &scores.map(|score| score * 0.0), k)?;
    }
    Ok(())
}

fn sorted_and_crowded_scores_work(device: &Device) -> Result<()> {
    let columns = sized(device, [3_000, 30_000, 300_000]);
    let scores = Rows::from_fn([4, columns], |row, column| {
        let scattered = (column * 7_919 % columns) as u32;
        match row {
            0 => column as f32,
            1 => -(column as f32),
            2 => f32::from_bits(1000f32.to_bits() + scattered),
            _ => f32::from_bits(scattered),
        }
    });
    check(device, &scores, 7)?;
    check(device, &scores, 300)
}

fn nan_is_never_chosen_but_infinity_is(device: &Device) -> Result<()> {
    let special = [
        f32::NAN,
        f32::INFINITY,
        1.0,
        -f32::NAN,
        f32::NEG_INFINITY,
        f32::MAX,
        f32::from_bits(u32::MAX),
        f32::MIN,
    ];
    let scores = Rows::from_fn([9, 80], |row, column| special[if row < 8 { row } else { column % 8 }]);
    [1, 25, 100].into_iter().try_for_each(|k| check(device, &scores, k))
}

fn scores_may_be_strided_and_anywhere(device: &Device) -> Result<()> {
    let scores = Rows::gaussian([7, 200], 1);
    for (place, budget) in
        [(device, 1 << 30), (device, 0), (&Device::cpu(), 1 << 30), (&Device::cpu(), 2_000)]
    {
        for layout in Layout::GAPPED {
            let placed = scores.laid_out(place, layout)?;
            let view = placed.vectors().downcast::<f32>().unwrap();
            let found = select(&device.clone().with_scratch_budget(budget), view, 9, Order::Smallest)?;
            assert_sorted_alike(found, &scores, 9, Order::Smallest);
        }
    }
    Ok(())
}

fn results_may_go_to_the_host(device: &Device) -> Result<()> {
    let scores = Rows::gaussian([3, 50], 1);
    let view = MatrixView::from_slice(scores.values(), [3, 50])?;
    let (mut ids, mut distances) = (vec![0; 12], vec![0.0; 12]);
    let too_many = NeighborsMut::from_slices(&mut ids, &mut distances, [4, 3])?;
    assert_error(select_into(device, view, Order::Largest, too_many), &["4", "3"]);
    select_into(device, view, Order::Largest, NeighborsMut::from_slices(&mut ids, &mut distances, [3, 4])?)?;
    assert_sorted_alike(&Found { ids, distances, k: 4 }, &scores, 4, Order::Largest);
    Ok(())
}

fn running_out_of_memory_is_an_error(device: &Device) -> Result<()> {
    let scores = Rows::gaussian([2, 3_000], 1);
    let view = MatrixView::from_slice(scores.values(), [2, 3_000])?;
    let found =
        fail_each_allocation(device, &mut (), |()| select(device, view, 20, Order::Smallest), |()| Ok(()))?;
    assert_sorted_alike(found, &scores, 20, Order::Smallest);
    Ok(())
}

fn rows_may_be_many_or_long(device: &Device) -> Result<()> {
    check(device, &Rows::gaussian([70_000, 9], 1), 3)?;
    check(device, &Rows::gaussian([1, sized(device, [0, 500_000, 5_000_000])], 2), 100)
}

fn scores_may_take_over_four_gigabytes(device: &Device) -> Result<()> {
    let (rows, columns) = (1_100, 1_000_000);
    let mut scores = vec![0.0; rows * columns];
    (0..rows).for_each(|row| scores[row * columns + row * 900 + 1] = 1.0);
    let found = select(device, &Matrix::from_vec(device, scores, [rows, columns])?, 2, Order::Largest)?;
    assert_eq!(found.ids.to_vec()?, Vec::from_iter((0..rows as i64).flat_map(|row| [row * 900 + 1, 0])));
    Ok(())
}
