//! The header of `.safetensors` files: its length, and a JSON object that places each tensor in the rest.

use std::collections::{BTreeMap, HashMap};

use tinyjson::JsonValue;

use crate::array::Array;
use crate::number::Stored;
use crate::params::{ReadParams, Wanted};
use crate::table::quoted;
use crate::{Parsed, json};

const LENGTH_BYTES: usize = 8;

/// The format's own limit.
const MOST_HEADER_BYTES: u64 = 100_000_000;

const DAMAGED: &str = "the safetensors header is damaged or cut short; copy or save the file again";

struct Tensor {
    element: String,
    shape: Vec<usize>,
    /// In the whole file.
    bytes: [usize; 2],
}

/// Whether a file starts as one does.
pub fn starts(file: &[u8]) -> bool {
    matches!(file.split_first_chunk(), Some((&length, [b'{', ..])) if u64::from_le_bytes(length) <= MOST_HEADER_BYTES)
}

/// The tensor that is named, or else the only one that fits; and that of its ids, if one is named.
pub fn read(file: &[u8], params: &ReadParams) -> Parsed<(Array, Option<Array>)> {
    let tensors = tensors(file).ok_or(DAMAGED)?;
    let names = Vec::from_iter(tensors.keys().take(8).map(|name| quoted(name))).join(", ");
    let choose = |name: Option<&str>, is_list: bool, option: &str| {
        let fits = |tensor: &&Tensor| tensors.len() == 1 || (tensor.shape.len() == 1) == is_list;
        let mut fitting = tensors.values().filter(fits);
        let only = fitting.next().filter(|_| fitting.next().is_none());
        let tensor = name.map_or(only, |name| tensors.get(name));
        tensor.ok_or_else(|| format!("its {} tensors include {names}; name one with {option}", tensors.len()))
    };
    let ids = || choose(params.id_column.as_deref(), true, "--id-column");
    if params.wanted == Wanted::Ids {
        return ids().and_then(|ids| Ok((ids.array(file, &ids.shape)?, None)));
    }
    // The columns that a command names may be those of another of its files.
    let name = params.columns.as_deref().filter(|&name| name != "all" && tensors.len() > 1);
    let vectors = choose(name, false, "--columns")?;
    let vectors = vectors.array(file, &vectors.shape)?;
    let Some(ids) = params.id_column.is_some().then(ids).transpose()? else { return Ok((vectors, None)) };
    if ids.shape != [vectors.rows] && ids.shape != [vectors.rows, 1] {
        return Err(format!(
            "its ids have the shape {:?}, for {} rows; save one for each",
            ids.shape, vectors.rows
        ));
    }
    let ids = ids.array(file, &[vectors.rows, 1])?;
    Ok((vectors, Some(ids)))
}

fn tensors(file: &[u8]) -> Option<BTreeMap<String, Tensor>> {
    let start = LENGTH_BYTES + u64::from_le_bytes(*file.first_chunk()?) as usize;
    let mut entries = json::object(str::from_utf8(file.get(LENGTH_BYTES..start)?).ok()?)?;
    entries.remove("__metadata__");
    let tensor = |(name, entry): (String, JsonValue)| {
        let fields: &HashMap<String, JsonValue> = entry.get()?;
        let counts = |field: &str| -> Option<Vec<usize>> {
            fields
                .get(field)?
                .get::<Vec<_>>()?
                .iter()
                .map(|count| Some(*count.get::<f64>()? as usize))
                .collect()
        };
        let bytes = <[usize; 2]>::try_from(counts("data_offsets")?).ok()?.map(|at| at.saturating_add(start));
        let element = fields.get("dtype")?.get::<String>()?.clone();
        (bytes[0] <= bytes[1] && bytes[1] <= file.len())
            .then_some((name, Tensor { element, shape: counts("shape")?, bytes }))
    };
    entries.into_iter().map(tensor).collect()
}

impl Tensor {
    fn array(&self, file: &[u8], shape: &[usize]) -> Parsed<Array> {
        let stored = match self.element.as_str() {
            "BOOL" => Stored::Bool,
            "F16" => Stored::F16,
            "BF16" => Stored::Bf16,
            "F32" => Stored::F32,
            "F64" => Stored::F64,
            other => match other.split_at_checked(1).map(|(sign, bits)| (sign, bits.parse::<usize>())) {
                Some(("I", Ok(bits @ (8 | 16 | 32 | 64)))) => Stored::Signed(bits / 8),
                Some(("U", Ok(bits @ (8 | 16 | 32 | 64)))) => Stored::Unsigned(bits / 8),
                _ => {
                    return Err(format!(
                        "its type {} is not read; save the tensor as float16",
                        quoted(other)
                    ));
                }
            },
        };
        Array::filling(&file[..self.bytes[1]], self.bytes[0], stored, shape)
    }
}
