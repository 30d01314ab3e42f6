//! The indexes that hold rows, each seen as lists of codes.

use std::borrow::Cow;

use warpnear_core::internal::{try_collect, try_extend};
use warpnear_ivf::Codec;
use warpnear_quant::internal::Planes;
use warpnear_store::internal::{damaged, values_of};
use warpnear_tensor::{Metric, Result};

use super::blocks;
use super::cursor::{Cursor, Header, Tag, agree, unknown_tag, unsupported};
use super::graph::Graph;
use crate::layout::{Layer, Role};
use crate::numbers::{METRICS, SCALAR_CODECS, SEARCH_TYPES};
use crate::rabitq;

pub struct Rows<'a> {
    pub dim: usize,
    pub metric: Metric,
    pub codec: Codec,
    pub parameters: Cow<'a, [f32]>,
    pub residual: bool,
    /// Without these, there is one list.
    pub coarse: Option<Coarse<'a>>,
    /// What the codes of that one list are residuals of; or empty.
    pub centre: Cow<'a, [f32]>,
    /// The number and the codes of each list that has rows.
    pub lists: Vec<(u32, Cow<'a, [u8]>)>,
    /// In the order of the codes.
    pub ids: Vec<i64>,
    /// Of the rows, or else of the centroids.
    pub graph: Option<Graph<'a>>,
    /// Whether the file has the codes in fast-scan's blocks.
    pub had_blocks: bool,
    /// A setting of its searches that is left out.
    pub note: Option<String>,
    /// What follows the codes.
    pub ending: &'a [u8],
}

impl Rows<'_> {
    /// The size of a code in the file.
    pub fn code_bytes(&self) -> usize {
        self.codec.planes(self.dim).map_or(self.codec.code_bytes(self.dim), rabitq::code_bytes)
    }

    /// The rest of this index, which was read from `start` up to where `left` bytes remain.
    pub fn layer(&self, start: &[u8], left: usize) -> Layer {
        let (left_at_rows, role) = match &self.coarse {
            Some(coarse) => (coarse.left_at_lists, Role::Lists),
            None => {
                let array_bytes = size_of::<u64>() + self.lists[0].1.len();
                (array_bytes + self.ending.len() + left, Role::Array { ending: self.ending.into() })
            }
        };
        Layer { opening: start[..start.len() - left_at_rows].into(), role }
    }
}

/// What chooses the lists of an IVF index.
pub struct Coarse<'a> {
    pub centroids: Cow<'a, [f32]>,
    pub metric: Metric,
    pub probes: usize,
    pub had_direct_map: bool,
    /// How many of the file's bytes are left where the lists start.
    pub left_at_lists: usize,
}

/// A codec and its trained parameters.
type Trained<'a> = (Codec, Cow<'a, [f32]>);

const FLAT: Trained<'_> = (Codec::Flat, Cow::Borrowed(&[]));

/// What follows `tag`, if that is of an index that holds rows.
pub fn read<'a>(cursor: &mut Cursor<'a>, tag: Tag) -> Result<Option<Rows<'a>>> {
    if let Some((header, graph)) = Graph::read(cursor, tag)? {
        let tag = cursor.value()?;
        let rows =
            plain(cursor, tag)?.ok_or_else(|| unknown_tag("an HNSW graph over", tag, "Flat, SQ or PQ"))?;
        agree("the number of rows under the graph", rows.ids.len(), header.rows)?;
        return Ok(Some(Rows { graph: Some(graph), ..rows }));
    }
    match &tag {
        b"IwFl" | b"IwSq" | b"IwPQ" | b"IwPf" | b"Iwrq" | b"Iwrr" => ivf(cursor, tag).map(Some),
        b"Ixrq" | b"Ixrr" => centred(cursor, tag).map(Some),
        b"IPfs" => blocked(cursor).map(Some),
        _ => plain(cursor, tag),
    }
}

/// An array of vectors, or of codes that decode by themselves.
fn plain<'a>(cursor: &mut Cursor<'a>, tag: Tag) -> Result<Option<Rows<'a>>> {
    match &tag {
        b"IxSQ" | b"IxPq" => coded(cursor, tag).map(Some),
        _ => flat(cursor, tag)?.map(|(header, values)| one_list(header, FLAT, values)).transpose(),
    }
}

/// The vectors of a flat index, if `tag` is of one.
pub fn flat<'a>(cursor: &mut Cursor<'a>, tag: Tag) -> Result<Option<(Header, &'a [u8])>> {
    if !METRICS.iter().any(|(.., known)| **known == tag) {
        return Ok(None);
    }
    let (header, values) = (cursor.header()?, cursor.array_bytes::<f32>()?);
    let expected = header.rows.saturating_mul(header.dim);
    agree("the number of a flat index's values", values.len() / size_of::<f32>(), expected)?;
    Ok(Some((header, values)))
}

fn no_lists(Header { dim, metric, .. }: Header, (codec, parameters): Trained<'_>) -> Result<Rows<'_>> {
    codec.check(dim, metric)?;
    let (lists, ids) = Default::default();
    Ok(Rows {
        dim,
        metric,
        codec,
        parameters,
        residual: false,
        coarse: None,
        centre: Cow::Borrowed(&[]),
        lists,
        ids,
        graph: None,
        had_blocks: false,
        note: None,
        ending: &[],
    })
}

fn one_list<'a>(header: Header, trained: Trained<'a>, codes: impl Into<Cow<'a, [u8]>>) -> Result<Rows<'a>> {
    let (rows, codes) = (no_lists(header, trained)?, codes.into());
    agree("the size of the codes", codes.len(), header.rows.saturating_mul(rows.code_bytes()))?;
    Ok(Rows { lists: vec![(0, codes)], ids: try_collect(0..header.rows as i64)?, ..rows })
}

fn coded<'a>(cursor: &mut Cursor<'a>, tag: Tag) -> Result<Rows<'a>> {
    let (header, is_product) = (cursor.header()?, &tag == b"IxPq");
    let trained = if is_product { product(cursor, header.dim)? } else { scalar(cursor, header.dim)? };
    let codes = cursor.array_bytes::<u8>()?;
    // The type of its search, and two settings that only the other types have.
    let ending = cursor.bytes(usize::from(is_product), 9)?;
    let note = ending.first().filter(|&&number| number != 0).map(|&number| {
        let name = SEARCH_TYPES.get(usize::from(number)).unwrap_or(&"another type");
        format!("left out its search_type of {name}: every code is scored, as under ST_PQ")
    });
    Ok(Rows { ending, note, ..one_list(header, trained, codes)? })
}

/// Fast-scan PQ without lists.
fn blocked<'a>(cursor: &mut Cursor<'a>) -> Result<Rows<'a>> {
    let header = cursor.header()?;
    let trained = nibbles(cursor, header.dim)?;
    let [_implementation, block_rows, _query_batch] = cursor.value::<[u32; 3]>()?;
    let _padded_shape = cursor.value::<[u64; 2]>()?;
    let (blocks, code_bytes) = (cursor.array_bytes::<u8>()?, trained.0.code_bytes(header.dim));
    let codes = blocks::unpack(blocks, block_rows as usize, header.rows, code_bytes)?;
    Ok(Rows { had_blocks: true, ..one_list(header, trained, codes)? })
}

/// The product quantizer of a fast-scan index.
fn nibbles<'a>(cursor: &mut Cursor<'a>, dim: usize) -> Result<Trained<'a>> {
    match product(cursor, dim)? {
        trained @ (Codec::Pq { bits: 4, .. }, _) => Ok(trained),
        (codec, _) => Err(damaged(format!("it has the codec {codec} in blocks of 4-bit codes"))),
    }
}

/// Reads the bits that Faiss rounds a query to under RaBitQ, and gives a note unless it does not.
fn query_bits(cursor: &mut Cursor<'_>) -> Result<Option<String>> {
    let bits = cursor.value::<u8>()?;
    Ok((bits > 0).then(|| format!("left out its qb of {bits}: queries are not rounded, as under qb = 0")))
}

/// RaBitQ without lists.
fn centred<'a>(cursor: &mut Cursor<'a>, tag: Tag) -> Result<Rows<'a>> {
    let header = cursor.header()?;
    let (trained, codes) = (planes(cursor, tag, header)?, cursor.array_bytes::<u8>()?);
    let after_codes = cursor.rest();
    let (centre, note) = (cursor.array::<f32>()?, query_bits(cursor)?);
    if !centre.is_empty() {
        agree("the dimension of the centre", centre.len(), header.dim)?;
    }
    let ending = &after_codes[..after_codes.len() - cursor.rest().len()];
    Ok(Rows { residual: true, centre, note, ending, ..one_list(header, trained, codes)? })
}

/// Only the tags that end in `rr` have a number of bits.
fn planes<'a>(cursor: &mut Cursor<'a>, tag: Tag, header: Header) -> Result<Trained<'a>> {
    cursor.expect_size("the quantizer's dimension", header.dim)?;
    let (code_bytes, metric) = (cursor.size()?, cursor.value::<i32>()?);
    if !METRICS.iter().any(|&(number, known, _)| (number, known) == (metric, header.metric)) {
        return Err(damaged(format!("its quantizer has the metric number {metric} under {}", header.metric)));
    }
    let bits = if tag.ends_with(b"rr") { cursor.size()? } else { 1 };
    if !(1..=8).contains(&bits) {
        return Err(unsupported(format!("RaBitQ codes of {bits} bits"), "1 to 8 bits"));
    }
    let planes = Planes { dim: header.dim as u32, bits: bits as u32 };
    agree("the size of a code", code_bytes, rabitq::code_bytes(planes))?;
    Ok((Codec::unrotated_rq(planes.bits), Cow::Borrowed(&[])))
}

fn scalar<'a>(cursor: &mut Cursor<'a>, dim: usize) -> Result<Trained<'a>> {
    let [kind, _range_statistic, _its_argument] = cursor.value::<[u32; 3]>()?;
    let codec = *SCALAR_CODECS.get(kind as usize).ok_or_else(|| {
        unsupported(format!("the scalar quantizer of qtype {kind}"), "SQ8, SQ6, SQ4, SQfp16 or SQbf16")
    })?;
    cursor.expect_size("the quantizer's dimension", dim)?;
    cursor.expect_size("the size of a code", codec.code_bytes(dim))?;
    Ok((codec, cursor.array()?))
}

fn product<'a>(cursor: &mut Cursor<'a>, dim: usize) -> Result<Trained<'a>> {
    cursor.expect_size("the quantizer's dimension", dim)?;
    let (codes, bits) = (cursor.size()?, cursor.size()?);
    if !(4..=8).contains(&bits) {
        return Err(unsupported(format!("PQ codes of {bits} bits"), "4 to 8 bits"));
    }
    if !dim.is_multiple_of(codes) {
        return Err(damaged(format!("{codes} PQ codes do not divide {dim} dimensions")));
    }
    Ok((Codec::pq(codes, bits as u32), cursor.array()?))
}

fn ivf<'a>(cursor: &mut Cursor<'a>, tag: Tag) -> Result<Rows<'a>> {
    let (header, lists, probes) = (cursor.header()?, cursor.size()?, cursor.size()?);
    let mut coarse_tag = cursor.value()?;
    let graph = Graph::read(cursor, coarse_tag)?.map(|(_, graph)| graph);
    if graph.is_some() {
        coarse_tag = cursor.value()?;
    }
    let (quantizer, centroids) = flat(cursor, coarse_tag)?
        .ok_or_else(|| unknown_tag("the coarse quantizer", coarse_tag, "a Flat or HNSW-Flat one"))?;
    agree("the number of centroids", quantizer.rows, lists)?;
    agree("the dimension of the centroids", quantizer.dim, header.dim)?;
    let direct_map = cursor.value::<u8>()?;
    cursor.array_bytes::<i64>()?;
    if direct_map == 2 {
        cursor.array_bytes::<[i64; 2]>()?;
    }
    let mut note = None;
    // The lists state the size of a code again.
    let (trained, residual) = match &tag {
        b"IwSq" => (scalar(cursor, header.dim)?, cursor.size().and_then(|_| cursor.flag())?),
        b"IwPQ" => {
            let (residual, _) = (cursor.flag()?, cursor.size()?);
            (product(cursor, header.dim)?, residual)
        }
        b"IwPf" => {
            // The lists state the shape of its blocks again, and the rest is for speed.
            let (residual, _) = (cursor.flag()?, cursor.bytes(32, 1)?);
            (nibbles(cursor, header.dim)?, residual)
        }
        b"Iwrq" | b"Iwrr" => {
            // Its codes are of residuals, whatever its flag says.
            let (trained, ..) = (planes(cursor, tag, header)?, cursor.size()?, cursor.flag()?);
            note = query_bits(cursor)?;
            (trained, true)
        }
        _ => (FLAT, false),
    };
    let (centroids, probes) = (values_of(centroids)?, probes.max(1));
    let coarse = Some(Coarse {
        centroids,
        metric: quantizer.metric,
        probes,
        had_direct_map: direct_map != 0,
        left_at_lists: cursor.rest().len(),
    });
    let mut rows =
        Rows { residual, coarse, note, graph, had_blocks: &tag == b"IwPf", ..no_lists(header, trained)? };
    match &cursor.value()? {
        b"ilar" if !rows.had_blocks => array_lists(cursor, lists, &mut rows)?,
        b"ilbl" if rows.had_blocks => block_lists(cursor, lists, &mut rows)?,
        &tag => return Err(unknown_tag("the inverted lists", tag, "those that the index has by default")),
    }
    agree("the number of rows in the lists", rows.ids.len(), header.rows)?;
    Ok(rows)
}

fn block_lists(cursor: &mut Cursor<'_>, lists: usize, rows: &mut Rows<'_>) -> Result<()> {
    cursor.expect_size("the number of lists", lists)?;
    let (_no_code_size, block_rows, code_bytes) = (cursor.size()?, cursor.size()?, rows.code_bytes());
    cursor.expect_size("the size of a block", block_rows.saturating_mul(code_bytes))?;
    for list in 0..lists as u32 {
        let (ids, blocks) = (cursor.array::<i64>()?, cursor.array_bytes::<u8>()?);
        if !ids.is_empty() {
            rows.lists.push((list, blocks::unpack(blocks, block_rows, ids.len(), code_bytes)?.into()));
            try_extend(&mut rows.ids, ids.iter().copied())?;
        }
    }
    Ok(())
}

fn array_lists<'a>(cursor: &mut Cursor<'a>, lists: usize, rows: &mut Rows<'a>) -> Result<()> {
    let code_bytes = rows.code_bytes();
    cursor.expect_size("the number of lists", lists)?;
    cursor.expect_size("the size of a code", code_bytes)?;
    let (layout, sizes): (Tag, _) = (cursor.value()?, cursor.array::<u64>()?);
    let sizes: Vec<[u64; 2]> = match (&layout, sizes.as_chunks()) {
        (b"full", _) if sizes.len() == lists => {
            (0..).zip(sizes.iter()).map(|(list, &size)| [list, size]).collect()
        }
        (b"sprs", (pairs, [])) if pairs.is_sorted_by(|a, b| a[0] < b[0]) => pairs.into(),
        _ => return Err(damaged("the table of list sizes is wrong")),
    };
    for [list, size] in sizes.into_iter().filter(|&[_, size]| size > 0) {
        if list >= lists as u64 {
            return Err(damaged(format!("it has rows in list {list} of {lists}")));
        }
        rows.lists.push((list as u32, cursor.bytes(size as usize, code_bytes)?.into()));
        let ids = values_of::<i64>(cursor.bytes(size as usize, size_of::<i64>())?)?;
        try_extend(&mut rows.ids, ids.iter().copied())?;
    }
    Ok(())
}
