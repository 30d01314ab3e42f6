//! warpnear's side of `check_codecs.py`. Arrays travel as `.npy` files in one folder.

use std::path::Path;

use warpnear_io::{VectorFile, write_npy};
use warpnear_ivf::{Index, IndexParams, SearchParams};
use warpnear_quant::{Codec, Quantizer};
use warpnear_tensor::{Device, Matrix};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn main() -> Outcome<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["encode", folder, codec] => encode(folder.as_ref(), codec.parse()?),
        ["search", folder, codec, lists, probes, k] => {
            let params = IndexParams::new().codec(codec.parse()?).lists(lists.parse()?);
            let found =
                search(folder.as_ref(), &params, &SearchParams::new().probes(probes.parse()?), k.parse()?)?;
            Ok(write_npy(Path::new(folder).join("ids.npy"), &found)?)
        }
        _ => Err("usage: faiss-check encode FOLDER CODEC | search FOLDER CODEC LISTS PROBES K".into()),
    }
}

/// The numbers in a file, if there is one.
fn numbers(path: &Path) -> Outcome<Option<Vec<f32>>> {
    if !path.exists() {
        return Ok(None);
    }
    Ok(Some(VectorFile::open(path)?.vectors().downcast().ok_or("the numbers are not f32")?.to_vec()?))
}

fn encode(folder: &Path, codec: Codec) -> Outcome<()> {
    let rows = VectorFile::open(folder.join("rows.npy"))?;
    let parameters = numbers(&folder.join("parameters.npy"))?.unwrap_or_default();
    let (dim, rotation) = (rows.vectors().dim(), numbers(&folder.join("rotation.npy"))?);
    let quantizer =
        Quantizer::from_parameters(&Device::auto(), codec, dim, &parameters, rotation.as_deref())?;
    let codes = quantizer.encode(rows.vectors())?;
    write_npy(folder.join("codes.npy"), &codes)?;
    Ok(write_npy(folder.join("decoded.npy"), &quantizer.decode(&codes)?)?)
}

fn search(folder: &Path, build: &IndexParams, search: &SearchParams, k: usize) -> Outcome<Matrix<i64>> {
    let (base, queries) =
        (VectorFile::open(folder.join("base.npy"))?, VectorFile::open(folder.join("queries.npy"))?);
    Ok(Index::build(&Device::auto(), base.vectors(), build)?.search(queries.vectors(), k, search)?.ids)
}
