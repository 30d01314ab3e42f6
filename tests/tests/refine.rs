//! What is particular to refinement: its candidates. `exactness` has the rest.

use rand::Rng;
use warpnear_refine::{NeighborsMut, RefineParams, refine, refine_into};
use warpnear_tests::{
    Device, ElementType, Error, Found, HugeRows, Matrix, MatrixView, Metric, Neighbors, Reference, Result,
    Rows, assert_error, on_every_device, on_large_devices, random, sized,
};

on_every_device!(
    only_the_candidates_are_ranked,
    gaps_are_ignored_and_repeats_returned_once,
    candidates_may_be_u32_strided_and_on_the_host,
    ties_go_to_the_lower_row,
    a_candidate_that_is_no_row_is_named,
    shapes_must_agree,
    results_may_go_to_the_callers_memory,
    the_base_is_not_copied,
);
on_large_devices!(the_base_may_hold_over_four_billion_elements);

/// Rows, queries and `width` candidates for each.
struct Problem {
    base: Rows,
    queries: Rows,
    candidates: Vec<i64>,
    width: usize,
}

impl Problem {
    /// Candidates are drawn from `range`, with replacement. Negative draws become −1.
    fn new(queries: usize, width: usize, range: std::ops::Range<i64>) -> Self {
        let mut random = random(3);
        Self {
            base: Rows::gaussian([range.end as usize, 20], 1),
            queries: Rows::gaussian([queries, 20], 2),
            candidates: (0..queries * width).map(|_| random.random_range(range.clone()).max(-1)).collect(),
            width,
        }
    }

    fn shape(&self) -> [usize; 2] {
        [self.queries.rows(), self.width]
    }

    fn refine(&self, device: &Device, k: usize, metric: Metric) -> Result<Neighbors> {
        let (base, queries) = (self.base.on(device)?, self.queries.on(device)?);
        let candidates = Matrix::from_slice(device, &self.candidates, self.shape())?;
        refine(device, &base, &queries, &candidates, k, &RefineParams::new().metric(metric))
    }

    #[track_caller]
    fn assert_exact(&self, found: impl Into<Found>, metric: Metric) {
        let named = |query| {
            self.candidates[query * self.width..][..self.width]
                .iter()
                .filter_map(|&row| usize::try_from(row).ok())
        };
        Reference::new(&self.base, &self.queries, metric).assert_exact_among(found, named);
    }
}

fn only_the_candidates_are_ranked(device: &Device) -> Result<()> {
    let sizes = [(0, 2), (1, 1), (31, 10), (40, 40), (100, 10), (129, 200), (1_025, 100), (6_000, 10)];
    for (turn, (width, k)) in sizes.into_iter().enumerate() {
        let problem = Problem::new(sized(device, [2, 20, 300]), width, 0..20_000);
        let metric = Metric::NUMERIC[turn % Metric::NUMERIC.len()];
        problem.assert_exact(problem.refine(device, k, metric)?, metric);
    }
    Ok(())
}

fn gaps_are_ignored_and_repeats_returned_once(device: &Device) -> Result<()> {
    // With thousands of candidates, the repeats of the nearest row alone would fill the results.
    for (width, range, k) in
        [(50, -20..20, 10), (50, -3..4, 10), (300, -9..60, 40), (5_000, -5..30, 20), (9, -1_000..1, 3)]
    {
        let problem = Problem::new(sized(device, [2, 20, 300]), width, range);
        for metric in [Metric::L2, Metric::InnerProduct] {
            problem.assert_exact(problem.refine(device, k, metric)?, metric);
        }
    }
    Ok(())
}

fn candidates_may_be_u32_strided_and_on_the_host(device: &Device) -> Result<()> {
    let problem = Problem::new(5, 30, -50..500);
    let (base, params) = (problem.base.on(device)?, RefineParams::new());
    // The gaps hold a number that is no row.
    let wide: Vec<_> =
        problem.candidates.chunks(30).flat_map(|row| [&[9_999], row, &[9_999; 2]].concat()).collect();
    let narrow: Vec<_> = wide.iter().map(|&candidate| candidate as u32).collect();
    for place in [device, &Device::cpu()] {
        let (wide, narrow) =
            (Matrix::from_slice(place, &wide, [5, 33])?, Matrix::from_slice(place, &narrow, [5, 33])?);
        let found = refine(device, &base, &problem.queries, wide.view().slice_columns(1..31)?, 8, &params)?;
        problem.assert_exact(&found, Metric::L2);
        let from_narrow =
            refine(device, &base, &problem.queries, narrow.view().slice_columns(1..31)?, 8, &params)?;
        assert_eq!(Found::from(from_narrow), Found::from(found));
    }
    Ok(())
}

fn ties_go_to_the_lower_row(device: &Device) -> Result<()> {
    let mut problem = Problem::new(1, 200, 0..200);
    (problem.base, problem.candidates) = (problem.base.select([0; 200]), (0..200).rev().collect());
    assert_eq!(problem.refine(device, 5, Metric::L2)?.ids.to_vec()?, [0, 1, 2, 3, 4]);
    Ok(())
}

fn a_candidate_that_is_no_row_is_named(device: &Device) -> Result<()> {
    for (budget, bad) in [
        (1 << 30, 100),
        (1 << 30, -2),
        (0, 1 << 32),
        (1 << 30, (1 << 32) - 1),
        (0, i64::MAX),
        (1 << 30, i64::MIN),
    ] {
        let mut problem = Problem::new(6, 40, 0..100);
        problem.candidates[4 * 40 + 37] = bad;
        let outcome = problem.refine(&device.clone().with_scratch_budget(budget), 5, Metric::L2);
        let error = assert_error(outcome, &[&bad.to_string(), "100"]);
        assert!(
            matches!(error, Error::NoSuchCandidate { query: 4, candidate, rows: 100, .. } if candidate == bad),
            "{error}"
        );
        problem.candidates[4 * 40 + 37] = 99;
        problem.assert_exact(problem.refine(device, 5, Metric::L2)?, Metric::L2);
    }
    let rows = Rows::gaussian([1, 3], 1);
    let narrow = MatrixView::from_slice(&[u32::MAX - 1], [1, 1])?;
    assert_error(refine(device, &rows.on(device)?, &rows, narrow, 1, &RefineParams::new()), &["4294967294"]);
    Ok(())
}

fn shapes_must_agree(device: &Device) -> Result<()> {
    let Problem { base, queries, candidates, .. } = Problem::new(4, 6, 0..10);
    let (params, mut out) = (RefineParams::new(), Neighbors::zeros(device, 5, 2)?);
    let view = |shape| MatrixView::from_slice(&candidates, shape);
    assert_error(refine(device, &base, &queries, view([3, 8])?, 2, &params), &["3 rows", "4 queries"]);
    assert_error(
        refine_into(device, &base, &queries, view([4, 6])?, &params, out.as_mut()?),
        &["5 rows", "4 queries"],
    );
    Ok(())
}

fn results_may_go_to_the_callers_memory(device: &Device) -> Result<()> {
    let problem = Problem::new(4, 12, -30..30);
    let (candidates, params) =
        (MatrixView::from_slice(&problem.candidates, problem.shape())?, RefineParams::new());
    for base in [problem.base.on(device)?.vectors(), problem.base.vectors()] {
        let (mut ids, mut distances, mut on_device) =
            (vec![7; 32], vec![7.0; 32], Neighbors::zeros(device, 4, 8)?);
        for out in [NeighborsMut::from_slices(&mut ids, &mut distances, [4, 8])?, on_device.as_mut()?] {
            refine_into(device, base, &problem.queries, candidates, &params, out)?;
        }
        problem.assert_exact(&Found { ids, distances, k: 8 }, Metric::L2);
        problem.assert_exact(on_device, Metric::L2);
    }
    Ok(())
}

fn the_base_is_not_copied(device: &Device) -> Result<()> {
    let problem = Problem::new(2, 50, 0..50_000);
    let (base, candidates) = (
        problem.base.converted(ElementType::I8),
        MatrixView::from_slice(&problem.candidates, problem.shape())?,
    );
    for input in [base.on(device)?.vectors(), base.vectors()] {
        let before = device.ledger().used();
        device.ledger().take_peak();
        refine(device, input, &problem.queries, candidates, 5, &RefineParams::new())?;
        assert!(device.ledger().take_peak() - before < base.values().len() / 10);
    }
    Ok(())
}

fn the_base_may_hold_over_four_billion_elements(device: &Device) -> Result<()> {
    let (base, rows) = (HugeRows::on(device)?, HugeRows::landmarks(100));
    let candidates = Vec::from_iter(rows.iter().map(|&row| row as u32)).repeat(100);
    let candidates = MatrixView::from_slice(&candidates, [100, 100])?;
    HugeRows::assert_found(
        &rows,
        refine(device, &base.matrix, &HugeRows::select(&rows), candidates, 5, &RefineParams::new())?,
    );
    Ok(())
}
