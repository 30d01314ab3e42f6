//! Parses a Faiss file: an index that holds rows, inside any number of wrappers.

mod blocks;
mod cursor;
mod graph;
mod rows;
mod transforms;

use warpnear_core::internal::try_collect;
use warpnear_ivf::Rotation;
use warpnear_ivf::internal::Transform;
use warpnear_store::internal::damaged;
use warpnear_tensor::Result;

use self::cursor::{Cursor, Tag, agree, unknown_tag, unsupported};
pub use self::graph::Graph;
pub use self::rows::Rows;
use crate::layout::{Layer, Role};

/// No real file nests deeper, and each level takes stack.
const MOST_WRAPPERS: usize = 8;

const SUPPORTED: &str =
    "Flat, SQ or PQ, alone or under IVF or HNSW; or fast-scan PQ or RaBitQ, alone or under IVF";

/// An index, with what its wrappers add.
pub struct Parsed<'a> {
    pub rows: Rows<'a>,
    /// The length of a query.
    pub dim: usize,
    /// In the order of their use. Each says how it was made, should it prove to be a rotation.
    pub transforms: Vec<(Transform, Rotation)>,
    /// From the outermost in.
    pub layers: Vec<Layer>,
    pub refinement: Option<Refinement<'a>>,
    /// What the file sets, and is left out.
    pub notes: Vec<String>,
    /// What writing the file again would lose.
    pub dropped: Vec<&'static str>,
}

/// The original vectors of an `IndexRefine`, and how many candidates it takes for each result.
pub struct Refinement<'a> {
    pub values: &'a [u8],
    pub factor: f32,
    /// Which of them belongs to each row, in the order of the rows' ids.
    pub numbers: Vec<i64>,
}

/// Whether a file starts as a Faiss index does, of any type.
pub fn is_faiss(file: &[u8]) -> bool {
    matches!(file.first_chunk::<4>(), Some(tag @ [b'I', ..]) if tag.iter().all(u8::is_ascii_alphanumeric))
}

pub fn parse(file: &[u8]) -> Result<Parsed<'_>> {
    let mut cursor = Cursor::new(file);
    let parsed = index(&mut cursor, 0)?;
    match cursor.rest().len() {
        0 => Ok(parsed),
        extra => Err(damaged(format!("{extra} bytes follow its end"))),
    }
}

fn index<'a>(cursor: &mut Cursor<'a>, depth: usize) -> Result<Parsed<'a>> {
    if depth > MOST_WRAPPERS {
        return Err(unsupported(format!("over {MOST_WRAPPERS} nested indexes"), "fewer"));
    }
    let start = cursor.rest();
    let tag: Tag = cursor.value()?;
    Ok(match &tag {
        b"IxMp" | b"IxM2" => id_map(cursor, start, depth + 1)?,
        b"IxPT" => pre_transform(cursor, start, depth + 1)?,
        b"IxRF" => refined(cursor, depth + 1)?,
        _ => {
            let rows = rows::read(cursor, tag)?.ok_or_else(|| unknown_tag("the index", tag, SUPPORTED))?;
            Parsed::of(rows.layer(start, cursor.rest().len()), rows)
        }
    })
}

impl<'a> Parsed<'a> {
    fn of(layer: Layer, mut rows: Rows<'a>) -> Self {
        let (mut notes, mut dropped) = (Vec::from_iter(rows.note.take()), Vec::new());
        dropped.extend(rows.graph.is_some().then_some("HNSW levels"));
        if rows.coarse.as_ref().is_some_and(|coarse| coarse.had_direct_map) {
            dropped.push("direct map");
            notes.push("left out its direct map: rows are found by their ids without one".into());
        }
        if rows.had_blocks {
            dropped.push("fast-scan blocks");
            notes.push(
                "left out its fast-scan blocks: the same codes are scored as PQ, without rounding".into(),
            );
        }
        dropped.extend(rows.codec.planes(rows.dim).map(|_| "RaBitQ factors"));
        Self {
            dim: rows.dim,
            rows,
            transforms: Vec::new(),
            layers: vec![layer],
            refinement: None,
            notes,
            dropped,
        }
    }

    fn leave_out_refinement(&mut self) {
        self.notes.push("left out the vectors of its IndexRefine: refine with the original vectors".into());
    }
}

/// The index within a wrapper that began at `start`.
fn wrapped<'a>(cursor: &mut Cursor<'a>, start: &[u8], role: Role, depth: usize) -> Result<Parsed<'a>> {
    let opening = start[..start.len() - cursor.rest().len()].into();
    let mut parsed = index(cursor, depth)?;
    parsed.layers.insert(0, Layer { opening, role });
    Ok(parsed)
}

fn id_map<'a>(cursor: &mut Cursor<'a>, start: &[u8], depth: usize) -> Result<Parsed<'a>> {
    let header = cursor.header()?;
    let mut parsed = wrapped(cursor, start, Role::IdMap, depth)?;
    agree("the dimension under an id map", parsed.dim, header.dim)?;
    let map = cursor.array::<i64>()?;
    for id in &mut parsed.rows.ids {
        let mapped = usize::try_from(*id).ok().and_then(|row| map.get(row));
        *id = *mapped.ok_or_else(|| damaged(format!("its map of {} ids has no row {id}", map.len())))?;
    }
    Ok(parsed)
}

fn pre_transform<'a>(cursor: &mut Cursor<'a>, start: &[u8], depth: usize) -> Result<Parsed<'a>> {
    let header = cursor.header()?;
    let (mut transforms, mut dim) = (Vec::new(), header.dim);
    for _ in 0..cursor.value::<u32>()? {
        transforms.push(transforms::read(cursor, &mut dim)?);
    }
    let mut parsed = wrapped(cursor, start, Role::Transforms, depth)?;
    agree("the dimension after the transforms", parsed.dim, dim)?;
    transforms.append(&mut parsed.transforms);
    // Its vectors are transformed ones.
    if parsed.refinement.take().is_some() {
        parsed.leave_out_refinement();
    }
    Ok(Parsed { dim: header.dim, transforms, ..parsed })
}

fn refined<'a>(cursor: &mut Cursor<'a>, depth: usize) -> Result<Parsed<'a>> {
    let header = cursor.header()?;
    let mut parsed = index(cursor, depth)?;
    let tag = cursor.value()?;
    let (flat, values) =
        rows::flat(cursor, tag)?.ok_or_else(|| unknown_tag("the refining index", tag, "RFlat"))?;
    agree("the dimension of the refined index", parsed.dim, header.dim)?;
    agree("the dimension of the refining index", flat.dim, header.dim)?;
    let factor = cursor.value::<f32>()?;
    if !(factor.is_finite() && factor >= 1.0) {
        return Err(damaged(format!("its k_factor is {factor}")));
    }
    parsed.dropped.push("IndexRefine");
    match parsed.rows.ids.iter().all(|&id| (id as usize) < flat.rows) {
        true => {
            parsed.refinement =
                Some(Refinement { values, factor, numbers: try_collect(parsed.rows.ids.iter().copied())? })
        }
        false => parsed.leave_out_refinement(),
    }
    Ok(parsed)
}
