//! Matrices and views.

use warpnear_search::internal::non_finite_rows;
use warpnear_simulator::Simulator;
use warpnear_tensor::{Value, Vectors, bf16, f16};
use warpnear_tests::{
    Device, ElementType, HugeRows, Matrix, MatrixView, Neighbors, Result, assert_error, on_every_device,
    on_large_devices, sized,
};

on_every_device!(
    values_of_every_type_come_back,
    views_of_views_select_rows_and_columns,
    views_move_between_devices,
    empty_matrices_work,
    wrong_shapes_and_ranges_are_errors,
    vectors_know_their_type,
    rows_that_are_not_finite_are_listed,
);
on_large_devices!(a_matrix_may_hold_over_four_billion_elements);

/// Each value is `1000 * row + column`.
fn numbered(rows: impl Iterator<Item = usize>, columns: std::ops::Range<usize>) -> Vec<i64> {
    rows.flat_map(|row| columns.clone().map(move |column| (1000 * row + column) as i64)).collect()
}

fn values_of_every_type_come_back(device: &Device) -> Result<()> {
    fn check<T: Value>(device: &Device, value: fn(u8) -> T) -> Result<()> {
        let values = Vec::from_iter((0..21).map(value));
        let matrix = Matrix::from_slice(device, &values, [7, 3])?;
        assert_eq!((matrix.rows(), matrix.columns(), matrix.device()), (7, 3, device));
        assert_eq!(matrix.to_vec()?, values);
        assert_eq!(matrix.as_slice(), device.is_cpu().then_some(&values[..]));
        assert_eq!(Matrix::from_vec(device, values.clone(), [3, 7])?.to_vec()?, values);
        assert_eq!(matrix.view().slice_rows(1..2)?.to_device(device)?.to_vec()?, values[3..6]);
        assert_eq!(Matrix::<T>::zeros(device, [1, 3])?.to_vec()?, [value(0); 3]);
        Ok(())
    }
    check(device, f32::from)?;
    check(device, f16::from)?;
    check(device, bf16::from)?;
    check(device, u8::from)?;
    check(device, |value| -(value as i8))?;
    check(device, |value| i64::from(value) << 40)?;
    check(device, u32::from)
}

fn views_of_views_select_rows_and_columns(device: &Device) -> Result<()> {
    // Enough rows that a strided view leaves a card in several pieces.
    let rows = sized(device, [40_000, 100, 100_000]);
    let matrix = Matrix::from_vec(device, numbered(0..rows, 0..60), [rows, 60])?;
    let view = matrix.view().slice_columns(3..50)?.slice_rows(2..rows)?.slice_columns(1..6)?;
    assert_eq!((view.rows(), view.columns(), view.stride()), (rows - 2, 5, 60));
    assert!(view.to_vec()? == numbered(2..rows, 4..9));
    assert_eq!(view.slice_rows(5..6)?.to_vec()?, numbered(7..8, 4..9));
    Ok(())
}

fn views_move_between_devices(device: &Device) -> Result<()> {
    let values = numbered(0..9, 0..7);
    // The last row needs no gap after it.
    let strided = MatrixView::from_strided_slice(&values[2..], [9, 5], 7)?;
    let devices = [device.clone(), Device::cpu(), Simulator::ampere().device()];
    for (first, second) in devices.iter().flat_map(|first| devices.iter().map(move |second| (first, second)))
    {
        let matrix = strided.to_device(first)?;
        assert_eq!(matrix.to_device(second)?.to_vec()?, numbered(0..9, 2..7));
        let moved = matrix.view().slice_columns(1..3)?.to_device(second)?;
        assert_eq!(
            (moved.device(), moved.view().stride(), moved.to_vec()?),
            (second, 2, numbered(0..9, 3..5))
        );
    }
    Ok(())
}

fn empty_matrices_work(device: &Device) -> Result<()> {
    for shape in [[0, 4], [4, 0], [0, 0]] {
        let matrix = Matrix::<f32>::from_slice(device, &[], shape)?.to_device(device)?;
        assert_eq!(([matrix.rows(), matrix.columns()], matrix.to_vec()?), (shape, vec![]));
    }
    let matrix = Matrix::<u8>::zeros(device, [3, 3])?;
    assert_eq!(matrix.view().slice_rows(3..3)?.to_vec()?, []);
    assert_eq!(matrix.view().slice_columns(3..3)?.to_device(device)?.rows(), 3);
    Ok(())
}

fn wrong_shapes_and_ranges_are_errors(device: &Device) -> Result<()> {
    let values = [0.0f32; 11];
    assert_error(Matrix::from_slice(device, &values, [3, 4]), &["11", "3", "4"]);
    assert_error(Matrix::from_vec(device, values.to_vec(), [usize::MAX, 2]), &["11"]);
    assert_error(MatrixView::from_strided_slice(&values, [3, 4], 4), &["11", "stride"]);
    assert_error(MatrixView::from_strided_slice(&values, [2, 4], 3), &["stride"]);
    assert_error(MatrixView::from_strided_slice(&values, [3, 1], usize::MAX / 2 + 1), &["stride"]);
    let matrix = Matrix::<f32>::zeros(device, [3, 4])?;
    assert_error(matrix.view().slice_rows(2..5), &["2..5", "3"]);
    assert_error(matrix.view().slice_columns(0..5), &["0..5", "4"]);
    assert_error(matrix.view().slice_rows(std::ops::Range { start: 2, end: 1 }), &["2..1"]);
    let mut uneven = Neighbors::zeros(device, 2, 3)?;
    uneven.distances = Matrix::zeros(device, [3, 2])?;
    assert_error(uneven.as_mut(), &["2 × 3", "3 × 2"]);
    Ok(())
}

fn vectors_know_their_type(device: &Device) -> Result<()> {
    let matrix = Matrix::from_vec(device, Vec::from_iter((0..12u8).map(f16::from)), [4, 3])?;
    let vectors = Vectors::from(&matrix).slice_rows(3..4)?;
    assert_eq!((vectors.rows(), vectors.dim(), vectors.element_type()), (1, 3, ElementType::F16));
    assert!(vectors.downcast::<bf16>().is_none());
    assert_eq!(vectors.downcast::<f16>().unwrap().to_vec()?, [9u8, 10, 11].map(f16::from));
    Ok(())
}

fn rows_that_are_not_finite_are_listed(device: &Device) -> Result<()> {
    for (rows, spoilt) in [(9, &[0, 7][..]), (4_500, &[]), (4_500, &[4_499]), (4_500, &[0, 33, 4_100])] {
        let mut values = vec![1.0f32; 3 * rows];
        spoilt.iter().for_each(|row| values[3 * row + row % 3] = [f32::NAN, f32::NEG_INFINITY][row % 2]);
        assert_eq!(non_finite_rows((&Matrix::from_vec(device, values, [rows, 3])?).into())?, spoilt);
    }
    Ok(())
}

fn a_matrix_may_hold_over_four_billion_elements(device: &Device) -> Result<()> {
    let copy = HugeRows::on(device)?.matrix.to_device(device)?;
    for row in HugeRows::landmarks(5) {
        let bytes = copy.view().slice_rows(row..row + 1)?.to_vec()?;
        assert_eq!(Vec::from_iter(bytes.into_iter().map(f32::from)), HugeRows::select(&[row]).values());
    }
    Ok(())
}
