//! The steps of an `IndexPreTransform`.

use warpnear_ivf::Rotation;
use warpnear_ivf::internal::Transform;
use warpnear_tensor::Result;

use super::cursor::{Cursor, Tag, agree, unknown_tag, unsupported};

/// Reads a transform of vectors of `dim` dimensions, and sets `dim` to those of its results.
pub fn read(cursor: &mut Cursor<'_>, dim: &mut usize) -> Result<(Transform, Rotation)> {
    let (tag, input): (Tag, _) = (cursor.value()?, *dim);
    match &tag {
        b"VNrm" => {
            let norm = cursor.value::<f32>()?;
            if norm != 2.0 {
                return Err(unsupported(format!("a normalization to the {norm}-norm"), "L2norm"));
            }
            agree("the dimension after a normalization", ending(cursor, input)?, input)?;
            return Ok((Transform::Normalize, Rotation::None));
        }
        b"PCAm" | b"PcAm" | b"Pcam" => {
            // Its settings, mean, eigenvalues and eigenvectors, of which the matrix below was made. Each tag has one
            // setting more than the last.
            cursor.bytes(
                match &tag {
                    b"PCAm" => 5,
                    b"PcAm" => 9,
                    _ => 13,
                },
                1,
            )?;
            (0..3).try_for_each(|_| cursor.array_bytes::<f32>().map(drop))?;
        }
        b"LTra" | b"rrot" => {}
        _ => return Err(unknown_tag("the transform", tag, "OPQ, RR, PCA, L2norm or a LinearTransform")),
    }
    let (has_bias, matrix, bias) = (cursor.flag()?, cursor.array::<f32>()?, cursor.array::<f32>()?);
    *dim = ending(cursor, input)?;
    agree("the size of a transform's matrix", matrix.len(), *dim * input)?;
    let bias = if has_bias { bias.into() } else { vec![0.0; *dim] };
    let made = if &tag == b"rrot" { Rotation::Random } else { Rotation::Learned };
    Ok((Transform::Linear { matrix: matrix.into(), bias }, made))
}

/// What every transform ends with. It gives the dimension of the results.
fn ending(cursor: &mut Cursor<'_>, input: usize) -> Result<usize> {
    agree("the dimension before a transform", cursor.dim()?, input)?;
    let output = cursor.dim()?;
    cursor.trained().map(|()| output)
}
