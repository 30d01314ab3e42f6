//! An index that came from a Faiss file, as a file of the same type with the rows that it has now.

use std::path::Path;

use warpnear_core::internal::{try_collect, try_reserve};
use warpnear_ivf::Index;
use warpnear_tensor::{Error, Result};

use super::ivf::{write_codes, write_lists};
use super::output::Output;
use crate::layout::{Layer, Layout, Role};

/// Where an index's header has its number of rows: after the tag and the dimension.
const ROW_COUNT: std::ops::Range<usize> = 8..16;

pub fn parameters_of(index: &Index) -> Result<Vec<f32>> {
    Ok(index.quantizer()?.map_or(Vec::new(), |quantizer| quantizer.parameters().into()))
}

pub fn rewrite(index: &Index, path: &Path, layout: &Layout) -> Result<()> {
    if parameters_of(index)? != layout.parameters {
        return Err(refusal("these rows do not fit the ranges of this Faiss file's quantizer"));
    }
    if layout.layers.last().is_some_and(|layer| layer.role == Role::Lists) {
        return within(path, layout, index.len(), |out, has_id_map| match has_id_map {
            true => write_numbered_lists(out, index),
            false => write_lists(out, index, |_| {}).map(|()| Vec::new()),
        });
    }
    let (list, bytes) = (index.read_list(0)?, index.code_bytes());
    let per_row = index.element_type().map_or(bytes, |_| index.centroids().columns());
    rewrite_array(path, layout, &list.ids, per_row, |out, row| {
        write_codes(out, index, &list.codes[row * bytes..][..bytes])
    })
}

/// A file without lists. `write` gives the `per_row` values of the row at a place in `ids`.
pub fn rewrite_array(
    path: &Path,
    layout: &Layout,
    ids: &[i64],
    per_row: usize,
    write: impl Fn(&mut Output, usize) -> Result<()>,
) -> Result<()> {
    let Some(Role::Array { ending }) = layout.layers.last().map(|layer| &layer.role) else {
        return Err(refusal("this Faiss file has lists, and the index has none"));
    };
    within(path, layout, ids.len(), |out, has_id_map| {
        let mut order = try_collect(0..ids.len())?;
        if !has_id_map {
            order.sort_unstable_by_key(|&row| ids[row]);
            if let Some((position, &row)) = (0..).zip(&order).find(|&(position, &row)| ids[row] != position) {
                return Err(refusal(&format!(
                    "this Faiss file has no IDMap, so its ids are its row numbers, but row {position} would have the id {}",
                    ids[row]
                )));
            }
        }
        out.sizes(&[order.len() * per_row])?;
        order.into_iter().try_for_each(|row| write(out, row))?;
        out.values(ending)?;
        try_collect(ids.iter().copied())
    })
}

/// Writes the layers around the `rows` that `fill` writes. That returns their ids, if it is told that there is a map.
fn within(
    path: &Path,
    Layout { layers, .. }: &Layout,
    rows: usize,
    fill: impl FnOnce(&mut Output, bool) -> Result<Vec<i64>>,
) -> Result<()> {
    let id_maps = layers.iter().filter(|layer| layer.role == Role::IdMap).count();
    Output::save(path, |out| {
        for Layer { opening, .. } in layers {
            out.values(&opening[..ROW_COUNT.start])?;
            out.sizes(&[rows])?;
            out.values(&opening[ROW_COUNT.end..])?;
        }
        let ids = fill(out, id_maps > 0)?;
        // Only the outermost map changes an id.
        (1..id_maps).try_for_each(|_| out.array(&try_collect(0..ids.len() as i64)?))?;
        if id_maps > 0 { out.array(&ids) } else { Ok(()) }
    })
}

/// Writes lists whose rows are numbered, and returns the id of each number.
fn write_numbered_lists(out: &mut Output, index: &Index) -> Result<Vec<i64>> {
    let mut map = Vec::new();
    try_reserve(&mut map, index.len())?;
    write_lists(out, index, |ids| {
        for id in ids {
            map.push(std::mem::replace(id, map.len() as i64));
        }
    })?;
    Ok(map)
}

fn refusal(problem: &str) -> Error {
    Error::InvalidInput(format!("{problem}; convert it with `warpnear import`, and change the copy"))
}
