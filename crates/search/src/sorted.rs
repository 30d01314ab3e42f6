//! Rows in order of a label, on any device.

use std::ops::Range;

use warpnear_core::internal::{Buffer, try_collect};

use crate::cpu::Groups;
use crate::gpu::Grouped;
use crate::picked::Picked;
use crate::table::{RowsMut, column};
use crate::{MatrixView, Result, Vectors};

/// The numbers of rows, label after label and ascending within each. A card may only queue the work of its methods.
pub struct Sorted {
    order: Buffer<u32>,
    /// Where each label's start, and where the last one's end.
    starts: Vec<usize>,
    /// How many rows there are to choose from.
    rows: usize,
}

impl Sorted {
    /// Sorts rows by their `labels`, and waits for the device.
    ///
    /// # Safety
    ///
    /// Each must be below `count`, or `u32::MAX` for none.
    pub unsafe fn by_labels(labels: &Buffer<u32>, count: usize) -> Result<Self> {
        if labels.device().is_cpu() {
            return Self::of_groups(labels.device(), &Groups::new(labels.host(), count)?, 1, labels.len());
        }
        // SAFETY: the caller vouches for the labels.
        let grouped = unsafe { Grouped::new(labels, count)? };
        let order = grouped.ordered()?.order;
        Ok(Self { order, starts: starts(grouped.sizes.to_vec()?.into_iter())?, rows: labels.len() })
    }

    /// For `rows` rows that each have `repeats` consecutive positions in the groups.
    pub fn of_groups(device: &crate::Device, groups: &Groups, repeats: u32, rows: usize) -> Result<Self> {
        let members = (0..groups.sizes().count()).flat_map(|label| groups.members(label));
        let order = try_collect(members.map(|position| position / repeats))?;
        assert!(order.iter().all(|&row| (row as usize) < rows));
        Ok(Self { order: Buffer::from_vec(device, order)?, starts: starts(groups.sizes())?, rows })
    }

    /// The places of a label's rows in the order.
    pub fn places(&self, label: usize) -> Range<usize> {
        self.starts[label]..self.starts[label + 1]
    }

    fn numbers(&self, places: Range<usize>) -> Result<MatrixView<'_, u32>> {
        assert!(places.end <= self.starts[self.starts.len() - 1]);
        column(&self.order).slice_rows(places)
    }

    /// Copies of the rows at these places.
    pub fn pick(&self, rows: Vectors<'_>, places: Range<usize>) -> Result<Picked> {
        assert!(rows.rows() == self.rows && rows.device() == self.order.device());
        // SAFETY: the order has only numbers of these rows.
        unsafe { Picked::at(rows, self.numbers(places)?) }
    }

    /// For the rows at these `places`, writes to `out` the number of the one that each has `chosen` among some of `others`.
    ///
    /// # Safety
    ///
    /// Each choice must be below the length of `among`.
    pub unsafe fn write_choices(
        &self,
        places: Range<usize>,
        (others, among): (&Self, Range<usize>),
        chosen: &Buffer<u32>,
        out: &mut Buffer<u32>,
    ) -> Result<()> {
        assert!(out.len() == self.rows && out.device() == self.order.device());
        let numbers = Vectors::from_bytes(others.numbers(among)?.bytes(), crate::ElementType::F32);
        // SAFETY: the caller vouches for the choices.
        let named = unsafe { Picked::at(numbers, column(chosen))? };
        RowsMut::of_numbers(out).scatter(named.bytes(), self.numbers(places)?)
    }
}

fn starts(sizes: impl Iterator<Item = u32>) -> Result<Vec<usize>> {
    let ends = sizes.scan(0, |end, size| {
        *end += size as usize;
        Some(*end)
    });
    try_collect([0].into_iter().chain(ends))
}
