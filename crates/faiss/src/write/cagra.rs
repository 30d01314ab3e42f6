//! A CAGRA index as Faiss's HNSW.

use std::path::Path;

use warpnear_cagra::Index;
use warpnear_cagra::internal::{NO_LINK, Parts};
use warpnear_core::internal::check_host_memory;
use warpnear_ivf::internal::Transform;
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Device, Error, Result};

use super::ExportParams;
use super::output::{Output, Shape};
use crate::numbers::EF_CONSTRUCTION;

const DEFAULT_WIDTH: usize = 64;

/// Writes an `IndexHNSWFlat` with the same links for Faiss's `read_index`, in an id map if it needs one.
///
/// Removed rows are left out. Under `euclidean` Faiss reports squared distances, and under `cosine` the inner
/// products of unit vectors.
pub fn export_cagra(index: &Index, path: impl AsRef<Path>, params: &ExportParams) -> Result<()> {
    let width = params.width.or(index.parts().least_width).unwrap_or(DEFAULT_WIDTH);
    Error::check_range("the width", width, 1..=i32::MAX as usize)?;
    Error::check_range("the number of rows in a Faiss graph", index.len(), 0..=i32::MAX as usize)?;
    let mut copy = None;
    if index.removed() > 0 {
        copy.insert(index.to_device(index.device())?).compact()?;
    }
    let index = copy.as_ref().unwrap_or(index);
    let (parts, mut staging, mut links) = (index.parts(), Staging::default(), None);
    let parts = Parts { links: parts.links.on(&Device::cpu(), &mut links)?, ..parts };
    let rows = index.store().rows().on(&Device::cpu(), &mut staging)?;
    let shape = Shape { dim: index.dim(), rows: index.len(), metric: index.metric() };
    Output::save(path.as_ref(), |out| {
        out.with_ids(shape, &index.ids()?, |out| {
            out.transforms(shape, (shape.metric.normalizes()).then_some(Transform::Normalize).as_slice())?;
            out.header(b"IHNf", shape)?;
            write_graph(out, &parts, width)?;
            out.flat(rows, shape.metric)
        })
    })
}

/// Level 0 is our graph. On level 1 the first entry links to all the others, so that a search starts from the
/// nearest of them, as ours does.
fn write_graph(out: &mut Output, &Parts { links, entries, .. }: &Parts<'_>, width: usize) -> Result<()> {
    let (rows, degree) = (links.rows(), links.columns());
    let (first, others) =
        entries.split_first().map_or((NO_LINK, &[][..]), |(&first, others)| (first, others));
    check_host_memory(rows * (size_of::<i32>() + 2 * size_of::<u64>()))?;
    let mut levels = vec![1i32; rows];
    if !others.is_empty() {
        entries.iter().for_each(|&entry| levels[entry as usize] = 2);
    }
    let room = [0, degree, degree + others.len()];
    let mut offsets = vec![0];
    levels.iter().for_each(|&level| offsets.push(offsets[offsets.len() - 1] + room[level as usize] as u64));

    // Rows that Faiss adds later stay on level 0.
    out.array(&[1f64, 0.0])?;
    out.array(&room.map(|links| links as i32))?;
    out.array(&levels)?;
    out.array(&offsets)?;
    out.values(&offsets[rows..])?;
    let unlinked = vec![NO_LINK; others.len()];
    for (row, &level) in levels.iter().enumerate() {
        out.values(links.host_row(row))?;
        if level == 2 {
            out.values(if row == first as usize { others } else { &unlinked })?;
        }
    }
    let top_level = levels.iter().max().map_or(-1, |level| level - 1);
    out.values(&[first as i32, top_level, EF_CONSTRUCTION, width as i32, 1])
}
