//! An index that came from a Faiss file, as a file of the same type with the rows that it has now.

use std::path::Path;

use warpnear_ivf::{Codec, Index};
use warpnear_tensor::{Error, Result};

use super::ivf::{write_codes, write_lists};
use super::output::Output;
use crate::layout::{Layer, Layout, Role};

/// Where an index's header has its number of rows: after the tag and the dimension.
const ROW_COUNT: std::ops::Range<usize> = 8..16;

pub fn parameters_of(index: &Index) -> Result<Vec<f32>> {
    Ok(index.quantizer()?.map_or(Vec::new(), |quantizer| quantizer.parameters().into()))
}

pub fn rewrite(index: &Index, path: &Path, Layout { layers, parameters }: &Layout) -> Result<()> {
    if parameters_of(index)? != *parameters {
        return Err(refusal("these rows do not fit the ranges of this Faiss file's quantizer"));
    }
    let id_maps = layers.iter().filter(|layer| layer.role == Role::IdMap).count();
    Output::save(path, |out| {
        for Layer { opening, .. } in layers {
            out.values(&opening[..ROW_COUNT.start])?;
            out.sizes(&[index.len()])?;
            out.values(&opening[ROW_COUNT.end..])?;
        }
        let ids = match layers.last().map(|layer| &layer.role) {
            Some(Role::Array { ending }) => write_array(out, index, ending, id_maps > 0)?,
            _ if id_maps > 0 => write_numbered_lists(out, index)?,
            _ => return write_lists(out, index, |_| {}),
        };
        // Only the outermost map changes an id.
        (1..id_maps).try_for_each(|_| out.array(&Vec::from_iter(0..ids.len() as i64)))?;
        if id_maps > 0 { out.array(&ids) } else { Ok(()) }
    })
}

/// Returns the id of each position.
fn write_array(out: &mut Output, index: &Index, ending: &[u8], has_id_map: bool) -> Result<Vec<i64>> {
    let (list, code_bytes) = (index.read_list(0)?, index.code_bytes());
    let mut order = Vec::from_iter(0..list.ids.len());
    if !has_id_map {
        order.sort_by_key(|&row| list.ids[row]);
        if let Some((position, &row)) = (0..).zip(&order).find(|&(position, &row)| list.ids[row] != position)
        {
            return Err(refusal(&format!(
                "this Faiss file has no IDMap, so its ids are its row numbers, but row {position} would have the id {}",
                list.ids[row]
            )));
        }
    }
    let per_row = if index.codec() == Codec::Flat { index.centroids().columns() } else { code_bytes };
    out.sizes(&[order.len() * per_row])?;
    for run in order.chunk_by(|before, after| before + 1 == *after) {
        write_codes(out, index, &list.codes[run[0] * code_bytes..][..run.len() * code_bytes])?;
    }
    out.values(ending).map(|()| list.ids)
}

/// Writes lists whose rows are numbered, and returns the id of each number.
fn write_numbered_lists(out: &mut Output, index: &Index) -> Result<Vec<i64>> {
    let mut map = Vec::new();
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
