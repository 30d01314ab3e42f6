//! The header of NumPy's `.npy` files.

use py_literal::Value;

use crate::Parsed;
use crate::array::Array;
use crate::number::Stored;

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own limit on the headers that it reads.
const MAX_HEADER_BYTES: usize = 10_000;

const DAMAGED: &str = "the .npy header is damaged or cut short; copy or save the file again";

pub fn read(file: &[u8]) -> Parsed<Array> {
    let (text_start, length) = match file[MAGIC.len()..] {
        [1, _, a, b, ..] => (10, u32::from_le_bytes([a, b, 0, 0])),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d])),
        [major @ (4..), minor, ..] => {
            return Err(format!("it is version {major}.{minor} of .npy, and only 1 to 3 are known"));
        }
        _ => return Err(DAMAGED.into()),
    };
    let text = file[text_start..].get(..length as usize).filter(|text| text.len() <= MAX_HEADER_BYTES);
    let text = String::from_utf8_lossy(text.ok_or(DAMAGED)?);
    // Checked first, because the parser's time doubles with each level of brackets.
    if text.contains("[(") {
        return Err(
            "it holds records with named fields; save the field that has the vectors by itself".into()
        );
    }
    let is_plain = text.matches(['{', '(', '[']).count() == 2;
    // Python 2 wrote a long integer as `700L`. Nothing else in a header has that letter.
    let header =
        is_plain.then(|| text.trim().replace('L', "").parse::<Value>().ok()).flatten().ok_or(DAMAGED)?;
    let (description, fortran_order, shape) = fields(&header).ok_or(DAMAGED)?;
    let array = Array::filling(file, text_start + length as usize, stored(description)?, &shape)?;
    let array = array.big_endian(description.starts_with('>'));
    Ok(if fortran_order { array.in_fortran_order(&shape) } else { array })
}

fn fields(header: &Value) -> Option<(&str, bool, Vec<usize>)> {
    let field = |name: &str| {
        header
            .as_dict()?
            .iter()
            .find(|(key, _)| key.as_string().is_some_and(|key| key == name))
            .map(|(_, value)| value)
    };
    let shape = field("shape")?.as_tuple()?.iter().map(|axis| axis.as_integer()?.try_into().ok());
    Some((field("descr")?.as_string()?, field("fortran_order")?.as_boolean()?, shape.collect::<Option<_>>()?))
}

fn stored(description: &str) -> Parsed<Stored> {
    let code = description.trim_start_matches(['<', '>', '|', '=']);
    let remedy = match (code.get(..1), code.get(1..).and_then(|size| size.parse().ok())) {
        (Some("i"), Some(size @ (1 | 2 | 4 | 8))) => return Ok(Stored::Signed(size)),
        (Some("u"), Some(size @ (1 | 2 | 4 | 8))) => return Ok(Stored::Unsigned(size)),
        (Some("b"), Some(1)) => return Ok(Stored::Bool),
        (Some("f"), Some(2)) => return Ok(Stored::F16),
        (Some("f"), Some(4)) => return Ok(Stored::F32),
        (Some("f"), Some(8)) => return Ok(Stored::F64),
        (Some("O"), _) => "Python objects; save `numpy.stack(array)` instead",
        (Some("c"), _) => {
            "complex numbers; save `array.view(array.real.dtype)` to give each part a dimension"
        }
        (Some("f"), _) => "long doubles, whose bits differ between machines; save `array.astype('float32')`",
        _ => "something other than plain numbers; save `array.astype('float32')` instead",
    };
    Err(format!("its type {description:?} is {remedy}"))
}

/// The header of an array in C's order, padded so that the data is aligned to 64 bytes.
pub fn header(code: &str, shape: &[usize]) -> Vec<u8> {
    let order = if cfg!(target_endian = "big") { '>' } else { '<' };
    let axes = match shape {
        [length] => format!("{length},"),
        _ => shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", "),
    };
    let text = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({axes}), }}");
    let length = (10 + text.len() + 1).next_multiple_of(64) - 10;
    let text = format!("{text:width$}\n", width = length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat()
}
