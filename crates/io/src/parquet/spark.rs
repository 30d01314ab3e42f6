//! Spark ML's vectors. Each is a struct: a dense one has only values, and a sparse one a size and their indices too.

use std::ops::Range;

use parquet::schema::types::ColumnDescPtr;
use warpnear_tensor::MAX_DIM;

use super::File;
use crate::Parsed;
use crate::number::Number;

const FIELDS: [&str; 4] = ["type", "size", "indices", "values"];
pub const LEAVES: usize = FIELDS.len();

/// Whether the leaves from `at` on are those of such a struct.
pub fn starts_at(leaves: &[ColumnDescPtr], at: usize) -> bool {
    let Some(leaves) = leaves.get(at..at + LEAVES) else { return false };
    let is_field = |(leaf, field): (&ColumnDescPtr, &str)| match leaf.path().parts() {
        [column, own, ..] => *column == leaves[0].path().parts()[0] && own == field,
        _ => false,
    };
    leaves.iter().zip(FIELDS).all(is_field)
}

/// Gives `visitor` each vector, as a dense one.
pub fn visit(
    file: &File,
    at: usize,
    groups: Range<usize>,
    visitor: &mut dyn FnMut(Parsed<&[Number]>),
) -> Parsed<()> {
    let place = |number: &Number| number.to_id().map_or(usize::MAX, |place| place as usize);
    let (mut sizes, mut indices, mut dense) = (Vec::new(), Vec::new(), Vec::new());
    file.visit(at + 1, groups.clone(), &mut |row| sizes.push(row.first().map(place)))?;
    file.visit(at + 2, groups.clone(), &mut |row| indices.push(Vec::from_iter(row.iter().map(place))))?;
    let mut sparse = sizes.into_iter().zip(indices);
    file.visit(at + 3, groups, &mut |values| {
        let Some((Some(size), indices)) = sparse.next() else { return visitor(Ok(values)) };
        if size > MAX_DIM {
            return visitor(Err(format!("it has {size} dimensions, and the most is {MAX_DIM}; use fewer")));
        }
        if indices.len() != values.len() || indices.iter().any(|&index| index >= size) {
            return visitor(Err("its indices do not suit its size and its values; save it again".into()));
        }
        dense.clear();
        dense.resize(size, Number::F32(0.0));
        indices.into_iter().zip(values).for_each(|(index, &value)| dense[index] = value);
        visitor(Ok(&dense));
    })
}
